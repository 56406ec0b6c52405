// What lowered code calls on the GPU. runtime.ll has the same names for the CPU.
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

#define INF __longlong_as_double(0x7ff0000000000000LL)
#define NAN __longlong_as_double(0x7ff8000000000000LL)
#define FUNCTION static __device__ __forceinline__

FUNCTION int64 checked(int64 index, int64 length, int64* fault, int64 code) {
  if (uint64(index) < uint64(length)) return index;
  if (-length <= index && index < 0) return index + length;
  fault[0] = code;
  return 0;
}

// Python rounds quotients down, where C rounds them towards zero.
FUNCTION int64 modulo(int64 a, int64 b) {
  if (b == 0) return 0;
  int64 rest = a % b;
  return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}
FUNCTION float64 modulo(float64 a, float64 b) {
  float64 rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
FUNCTION int64 floor_divide(int64 a, int64 b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a ^ b) < 0);
}
FUNCTION float64 floor_divide(float64 a, float64 b) { return rint((a - modulo(a, b)) / b); }

FUNCTION int64 integer_power(int64 base, int64 exponent) {
  int64 result = exponent >= 0;
  for (; exponent > 0; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

template <class T> FUNCTION T smaller(T a, T b) { return b < a ? b : a; }
template <class T> FUNCTION T larger(T a, T b) { return b > a ? b : a; }
FUNCTION int64 magnitude(int64 a) { return a < 0 ? -a : a; }
FUNCTION float64 magnitude(float64 a) { return fabs(a); }
FUNCTION int64 shift_left(int64 a, int64 b) { return int64(uint64(a) << b); }
FUNCTION int64 wrapping_mul(int64 a, int64 b) { return int64(uint64(a) * uint64(b)); }
FUNCTION int64 bit_count(int64 a) { return __popcll(magnitude(a)); }
FUNCTION int64 bit_length(int64 a) { return 64 - __clzll(magnitude(a)); }

template <class T> FUNCTION void atomic_add(T* a, uint64 i, T v) { atomicAdd(a + i, v); }
FUNCTION void atomic_add(int64* a, uint64 i, int64 v) { atomicAdd((uint64*)a + i, uint64(v)); }
template <class T> FUNCTION void atomic_max(T* a, uint64 i, T v) {
  if (a[i] < v) atomicMax(a + i, v);  // the plain read spares most threads the contention
}
template <class T> FUNCTION T atomic_exchange(T* a, uint64 i, T v) { return atomicExch(a + i, v); }
FUNCTION int64 atomic_exchange(int64* a, uint64 i, int64 v) {
  return atomicExch((uint64*)a + i, uint64(v));
}
