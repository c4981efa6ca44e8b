// CuPy links the CUDA runtime statically, so its functions can only be replaced in memory.
#include "device.h"

// Makes the x86-64 function at `from` jump to `to`.
API bool redirect(u8* from, void* to) {
  u8 jump[13] = {0x49, 0xbb, 0, 0, 0, 0, 0, 0, 0, 0, 0x41, 0xff, 0xe3};  // mov r11, to; jmp r11
  memcpy(jump + 2, &to, 8);
  u64 into_page = u64(from) % 4096;
  if (mprotect(from - into_page, into_page + sizeof jump, PROT_READ | PROT_WRITE | PROT_EXEC))
    return false;
  memcpy(from, jump, sizeof jump);
  return true;
}
