// Device memory: allocating, copying and filling it. All the GPUs share one arena.
#include "device.h"

struct Allocation {
  u64 size;
  int gpu;
};

static std::mutex memory_lock;
static std::map<u64, Allocation> allocations;  // by address
static std::map<u64, std::vector<u64>> spare;  // freed addresses, by the room that they have
static u64 top = ARENA, used;

static u64 capacity() { return u64(settings.megabytes) << 20; }
static bool on_device(const void* p) { return u64(p) - ARENA < ARENA_SIZE; }

// The gap after each allocation is what makes a write past its end a fault.
static u64 room_for(u64 size) { return (size + 511) / 512 * 512 + 512; }

static void mark(u64 address, u64 size, bool valid) {
  for (u64 i = 0; i < size; i += 256)
    VALID[(address - ARENA + i) / 256] = valid ? std::min(256ull, size - i) : 0;
}

// The GPU on which these bytes lie within one allocation, or -1.
API int gpu_holding(const void* p, u64 size) {
  std::lock_guard hold(memory_lock);
  auto after = allocations.upper_bound(u64(p));
  if (after == allocations.begin()) return -1;
  auto& [start, allocation] = *std::prev(after);
  return u64(p) + size <= start + allocation.size ? allocation.gpu : -1;
}

API bool reserve_arena() {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
  u64 size = ARENA_SIZE + ARENA_SIZE / 256 * sizeof *VALID;
  return mmap((void*)ARENA, size, PROT_READ | PROT_WRITE, flags, -1, 0) == (void*)ARENA;
}

API int cudaMalloc(u64* address, u64 size) {
  std::lock_guard hold(memory_lock);
  if (used + size > capacity()) return OUT_OF_MEMORY;
  if (auto& freed = spare[room_for(size)]; !freed.empty()) {
    *address = freed.back();
    freed.pop_back();
  } else {
    if (top + room_for(size) > ARENA + ARENA_SIZE) return OUT_OF_MEMORY;
    *address = top;
    top += room_for(size);
  }
  memset((void*)*address, 0xff, size);  // NaN in every float type
  mark(*address, size, true);
  allocations[*address] = {size, current_gpu};
  used += size;
  counts.mallocs++;
  return SUCCESS;
}

API int cudaFree(u64 address) {
  std::lock_guard hold(memory_lock);
  auto found = allocations.extract(address);
  if (!found) return address ? INVALID_VALUE : SUCCESS;
  u64 size = found.mapped().size;
  mark(address, size, false);
  spare[room_for(size)].push_back(address);
  used -= size;
  return SUCCESS;
}

API int cudaMemGetInfo(u64* free, u64* total) {
  *free = capacity() - used;
  *total = capacity();
  return SUCCESS;
}

API int cudaHostAlloc(void** p, u64 size) {
  return posix_memalign(p, 512, size) ? OUT_OF_MEMORY : SUCCESS;
}

API int cudaFreeHost(void* p) {
  free(p);
  return SUCCESS;
}

struct PointerAttributes {
  int type, gpu;
  void *on_device, *on_host;
};

API int cudaPointerGetAttributes(PointerAttributes* attributes, void* p) {
  enum { UNREGISTERED = 0, DEVICE = 2, NO_GPU = -2 };
  if (int gpu = gpu_holding(p, 1); gpu >= 0)
    *attributes = {DEVICE, gpu, p, nullptr};
  else
    *attributes = {UNREGISTERED, NO_GPU, nullptr, p};
  return SUCCESS;
}

static bool out_of_bounds(const void* p, u64 size) {
  return on_device(p) && gpu_holding(p, size) < 0;
}

API int cudaMemcpyAsync(void* to, const void* from, u64 size) {
  bool within = on_device(to) && on_device(from);
  (within ? counts.copies : on_device(to) ? counts.uploads : counts.downloads)++;
  if (out_of_bounds(to, size) || out_of_bounds(from, size)) return ILLEGAL_ADDRESS;
  memmove(to, from, size);
  return SUCCESS;
}

API int cudaMemcpy(void* to, const void* from, u64 size) {
  if (!on_device(to) || !on_device(from)) counts.waits++;
  return cudaMemcpyAsync(to, from, size);
}

API int cudaMemcpyPeer(void* to, int, const void* from, int, u64 size) {
  return cudaMemcpyAsync(to, from, size);
}
SAME(cudaMemcpyPeerAsync, cudaMemcpyPeer)

API int cudaMemset(void* to, int byte, u64 size) {
  counts.memsets++;
  if (gpu_holding(to, size) < 0) return ILLEGAL_ADDRESS;
  memset(to, byte, size);
  return SUCCESS;
}
SAME(cudaMemsetAsync, cudaMemset)
