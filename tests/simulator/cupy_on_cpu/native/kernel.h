// What the device and every translated kernel share. It includes nothing, to compile fast.
#pragma once

typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;

// Device memory lies at a fixed address. VALID[i] is how many bytes of its i-th 256 are allocated.
#define ARENA 0x200000000000ull
#define ARENA_SIZE (1ull << 36)
#define VALID ((u16*)(ARENA + ARENA_SIZE))

// A thread is a function that returns when it must wait, and is called again to go on.
enum { DONE, READY, AT_BARRIER, AT_WARP };

typedef struct {
  u32 tid[3], laneid;
  u32 state, resume;  // why it last returned, and where it goes on
  u32 mask;           // the lanes that it waits for
  u32 offer;          // the register that it shows the rest of its warp
} Thread;

typedef struct {
  u32 ctaid[3], nctaid[3], ntid[3];
  u8* shared;
  u32 shared_size;
  u8* globals;  // the module's own variables
  u8* params;
  u32 params_size;
  u32 present;  // the lanes of the running warp that have met
  u32 offers[32];
  void (*fault)(const char* what, u64 address);
} Block;

typedef struct {
  u32 offset, size;
} Param;

typedef struct {
  const char* name;
  int (*run)(Thread*, Block*, void* frame);
  u32 frame_size;  // of the registers that outlive a wait; 0 if the kernel never waits
  u32 shared_size, max_threads;
  u32 param_count;
  const Param* params;
} Kernel;
