// The calls that -fsanitize=undefined makes when a kernel does something undefined.
#include "kernel/access.h"

using namespace sim;

namespace {

// libubsan's TypeMismatchData.
struct TypeMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  uint8_t log_alignment;
};

}  // namespace

extern "C" {

void __ubsan_handle_type_mismatch_v1_abort(const TypeMismatch* mismatch, const void* pointer) {
  check_alignment(pointer, size_t{1} << mismatch->log_alignment, SIM_SITE);
  fail(SIM_SITE, "invalid pointer");
}

void __ubsan_handle_out_of_bounds_abort(void*, long index) {
  fail(SIM_SITE, format("out of bounds: index %ld of an array", index), CUDA_ERROR_ILLEGAL_ADDRESS);
}

void __ubsan_handle_add_overflow_abort() { fail(SIM_SITE, "signed overflow in an addition"); }
void __ubsan_handle_sub_overflow_abort() { fail(SIM_SITE, "signed overflow in a subtraction"); }
void __ubsan_handle_mul_overflow_abort() { fail(SIM_SITE, "signed overflow in a multiplication"); }
void __ubsan_handle_negate_overflow_abort() { fail(SIM_SITE, "signed overflow in a negation"); }

void __ubsan_handle_divrem_overflow_abort(void*, long, long divisor) {
  fail(SIM_SITE, divisor ? "signed overflow in a division" : "integer division by zero");
}

void __ubsan_handle_shift_out_of_bounds_abort() {
  fail(SIM_SITE, "shift by a negative count or by the operand's width or more");
}

}  // extern "C"
