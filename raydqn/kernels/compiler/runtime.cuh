// What printed code calls on the GPU.
typedef signed char int8;
typedef unsigned char uint8;
typedef short int16;
typedef unsigned short uint16;
typedef int int32;
typedef unsigned int uint32;
typedef long long int64;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;
typedef char* pointer;

#define INLINED static __device__ __forceinline__
#define APART static __device__ __noinline__

// The compiler is not told that the thread ends here, so the warp's other threads still rejoin.
INLINED void fail(pointer word, int64 message, int64 place, int64 seed) {
  int64 known = uint64(seed) < (1LL << (63 - SEED_SHIFT)) - 1 ? seed + 1 : 0;
  if (!*(int64*)word) *(int64*)word = known << SEED_SHIFT | place << PLACE_SHIFT | message;
  asm volatile("exit;");
}

// Hides where a pointer came from. NVRTC 12.9 and 13.0 can drop a store through one that points to
// a thread's own memory on one path and to global memory on another. The move must be a real one:
// with an empty instruction, NVRTC 13 may give its input and its output different registers.
INLINED pointer opaque(pointer address) {
  asm("mov.b64 %0, %1;" : "=l"(address) : "l"(address));
  return address;
}

INLINED int64 position(int64 index, int64 length, pointer word, int64 message, int64 place,
                       int64 seed) {
  if (uint64(index) < uint64(length)) return index;
  if (-length <= index && index < 0) return index + length;
  fail(word, message, place, seed);
  return 0;
}

// Unlike __syncthreads(), it lets a warp's threads arrive apart. It waits for none that has ended.
INLINED void barrier() { asm volatile("barrier.sync 0;" : : : "memory"); }

INLINED int64 nanoseconds() {
  int64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
  return now;
}

template <class T> INLINED T atomic_add(T* a, T v) { return atomicAdd(a, v); }
INLINED int64 atomic_add(int64* a, int64 v) { return atomicAdd((uint64*)a, uint64(v)); }
template <class T> INLINED T atomic_max(T* a, T v) {
  return *a < v ? atomicMax(a, v) : v;  // the plain read spares most threads the contention
}
template <class T> INLINED T atomic_exchange(T* a, T v) { return atomicExch(a, v); }
INLINED int64 atomic_exchange(int64* a, int64 v) { return atomicExch((uint64*)a, uint64(v)); }

INLINED void store_bit(pointer start, int64 index, bool on) {
  uint64 place = 8 * (uint64(start) & 3) + index;
  uint32 *word = (uint32*)(start - (uint64(start) & 3)) + (place >> 5), bit = 1u << (place & 31);
  if (on) atomicOr(word, bit);
  else if (*word & bit) atomicAnd(word, ~bit);
}
