; What lowered code calls on the CPU. runtime.cuh has the same names for the GPU.

; From the C library. #0 tells LLVM that nobody reads errno.
attributes #0 = { nounwind willreturn memory(none) }
declare double @sqrt(double) #0
declare double @exp(double) #0
declare double @expm1(double) #0
declare double @log(double) #0
declare double @log1p(double) #0
declare double @log2(double) #0
declare double @log10(double) #0
declare double @sin(double) #0
declare double @cos(double) #0
declare double @tan(double) #0
declare double @sinh(double) #0
declare double @cosh(double) #0
declare double @tanh(double) #0
declare double @asin(double) #0
declare double @acos(double) #0
declare double @atan(double) #0
declare double @floor(double) #0
declare double @ceil(double) #0
declare double @rint(double) #0
declare double @atan2(double, double) #0
declare double @hypot(double, double) #0
declare double @copysign(double, double) #0
declare double @pow(double, double) #0

declare double @llvm.fabs.f64(double)
declare i64 @llvm.abs.i64(i64, i1)
declare i64 @llvm.ctpop.i64(i64)
declare i64 @llvm.ctlz.i64(i64, i1)
declare i64 @llvm.umin.i64(i64, i64)

; The index, counted from the end if negative; out of bounds, 0 and a fault.
define internal i64 @checked(i64 %index, i64 %length, ptr %fault, i64 %code) alwaysinline {
  %inside = icmp ult i64 %index, %length
  br i1 %inside, label %plain, label %other, !prof !0
plain:
  ret i64 %index
other:
  %mended = call i64 @from_end(i64 %index, i64 %length, ptr %fault, i64 %code)
  ret i64 %mended
}
define internal i64 @from_end(i64 %index, i64 %length, ptr %fault, i64 %code) {
  %wrapped = add i64 %index, %length
  %inside = icmp ult i64 %wrapped, %length
  br i1 %inside, label %good, label %bad
good:
  ret i64 %wrapped
bad:
  store i64 %code, ptr %fault
  ret i64 0
}
!0 = !{!"branch_weights", i32 2000, i32 1}

; Python rounds quotients down, where LLVM rounds them towards zero.
define internal i64 @floor_divide.i64(i64 %a, i64 %b) alwaysinline {
  %shifted = add i64 %b, 1
  %may_trap = icmp ult i64 %shifted, 2
  br i1 %may_trap, label %minus_one_or_zero, label %divide
minus_one_or_zero:
  %product = mul i64 %a, %b
  ret i64 %product
divide:
  %quotient = sdiv i64 %a, %b
  %rest = srem i64 %a, %b
  %inexact = icmp ne i64 %rest, 0
  %signs = xor i64 %rest, %b
  %unlike = icmp slt i64 %signs, 0
  %too_high = and i1 %inexact, %unlike
  %down = sext i1 %too_high to i64
  %result = add i64 %quotient, %down
  ret i64 %result
}
define internal i64 @modulo.i64(i64 %a, i64 %b) alwaysinline {
  %quotient = call i64 @floor_divide.i64(i64 %a, i64 %b)
  %whole = mul i64 %quotient, %b
  %rest = sub i64 %a, %whole
  %by_zero = icmp eq i64 %b, 0
  %result = select i1 %by_zero, i64 0, i64 %rest
  ret i64 %result
}
define internal double @modulo.double(double %a, double %b) {
  %rest = frem double %a, %b
  %inexact = fcmp une double %rest, 0.0
  %rest_negative = fcmp olt double %rest, 0.0
  %b_negative = fcmp olt double %b, 0.0
  %unlike = xor i1 %rest_negative, %b_negative
  %wraps = and i1 %inexact, %unlike
  %wrapped = fadd double %rest, %b
  %result = select i1 %wraps, double %wrapped, double %rest
  ret double %result
}
define internal double @floor_divide.double(double %a, double %b) {
  %rest = call double @modulo.double(double %a, double %b)
  %whole = fsub double %a, %rest
  %quotient = fdiv double %whole, %b
  %result = call double @rint(double %quotient)
  ret double %result
}

define internal i64 @integer_power(i64 %base, i64 %exponent) {
  %positive = icmp sgt i64 %exponent, 0
  br i1 %positive, label %halve, label %done
done:
  %zeroth = icmp eq i64 %exponent, 0
  %one_or_none = zext i1 %zeroth to i64
  ret i64 %one_or_none
halve:
  %square = mul i64 %base, %base
  %half = lshr i64 %exponent, 1
  %even = call i64 @integer_power(i64 %square, i64 %half)
  %odd = trunc i64 %exponent to i1
  %factor = select i1 %odd, i64 %base, i64 1
  %result = mul i64 %even, %factor
  ret i64 %result
}

; A shift by 64 or more loses every bit, as in Python.
define internal i64 @shift_left(i64 %a, i64 %b) {
  %shifted = shl i64 %a, %b
  %within = icmp ult i64 %b, 64
  %result = select i1 %within, i64 %shifted, i64 0
  ret i64 %result
}
define internal i64 @shift_right(i64 %a, i64 %b) {
  %places = call i64 @llvm.umin.i64(i64 %b, i64 63)
  %result = ashr i64 %a, %places
  ret i64 %result
}
define internal i64 @wrapping_mul(i64 %a, i64 %b) {
  %result = mul i64 %a, %b
  ret i64 %result
}
define internal i64 @bit_count(i64 %a) {
  %size = call i64 @magnitude.i64(i64 %a)
  %result = call i64 @llvm.ctpop.i64(i64 %size)
  ret i64 %result
}
define internal i64 @bit_length(i64 %a) {
  %size = call i64 @magnitude.i64(i64 %a)
  %zeros = call i64 @llvm.ctlz.i64(i64 %size, i1 false)
  %result = sub i64 64, %zeros
  ret i64 %result
}

define internal i64 @magnitude.i64(i64 %a) {
  %result = call i64 @llvm.abs.i64(i64 %a, i1 false)
  ret i64 %result
}
define internal double @magnitude.double(double %a) {
  %result = call double @llvm.fabs.f64(double %a)
  ret double %result
}
define internal i64 @smaller.i64(i64 %a, i64 %b) {
  %second = icmp slt i64 %b, %a
  %result = select i1 %second, i64 %b, i64 %a
  ret i64 %result
}
define internal double @smaller.double(double %a, double %b) {
  %second = fcmp olt double %b, %a
  %result = select i1 %second, double %b, double %a
  ret double %result
}
define internal i64 @larger.i64(i64 %a, i64 %b) {
  %second = icmp sgt i64 %b, %a
  %result = select i1 %second, i64 %b, i64 %a
  ret i64 %result
}
define internal double @larger.double(double %a, double %b) {
  %second = fcmp ogt double %b, %a
  %result = select i1 %second, double %b, double %a
  ret double %result
}

define internal i1 @isnan(double %a) {
  %result = fcmp uno double %a, %a
  ret i1 %result
}
define internal i1 @isinf(double %a) {
  %size = call double @llvm.fabs.f64(double %a)
  %result = fcmp oeq double %size, 0x7FF0000000000000
  ret i1 %result
}
define internal i1 @isfinite(double %a) {
  %size = call double @llvm.fabs.f64(double %a)
  %result = fcmp olt double %size, 0x7FF0000000000000
  ret i1 %result
}
