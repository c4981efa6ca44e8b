"""The four special token ids, which every tokenizer here shares."""

PAD, START, END, UNKNOWN = range(4)
