"""What everything else leans on: errors, settings, devices, random streams and threads."""
