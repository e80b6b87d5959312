#include <algorithm>

#include "core/errors.h"
#include "cublaslt/problem.h"
#include "numeric/view.h"

namespace sim {
namespace {

// Down the columns first, or along the rows if `by_rows`.
Axes axes_of(const Layout& layout, bool by_rows = false) {
  Axes axes{{int64_t(layout.rows), 1},
            {int64_t(layout.columns), layout.ld},
            {layout.batch_count, layout.batch_stride}};
  if (by_rows) std::swap(axes[0], axes[1]);
  return axes;
}

Precision precision_of(int32_t compute_type) {
  switch (compute_type) {
    case CUBLAS_COMPUTE_32F_FAST_TF32: return Precision::kTf32;
    case CUBLAS_COMPUTE_32F:
    case CUBLAS_COMPUTE_32F_PEDANTIC: return Precision::kFloat32;
    default: return Precision::kFloat64;  // In which sums of int8 products are exact.
  }
}

double activate(uint32_t epilogue, double x) {
  // The header says max(x, 0), which on a GPU turns NaN into 0.
  if (epilogue & CUBLASLT_EPILOGUE_RELU) return std::fmax(x, 0.0);
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

class Multiplication {
 public:
  Multiplication(const Problem& problem, const Operands& operands, const Work& work)
      : problem_(problem), operands_(operands), work_(work) {
    d_.check_apart_from_itself();
    if (operands.workspace.size() == 0) return;
    workspace_.emplace(View::scratch(operands.workspace, work)).check_apart_from(d_);
  }

  void run() const {
    Numbers values = scaled_product();
    add_c(values);
    apply_epilogue(values);
    if (operation_.d_amax) write_amax(values);
    if (operation_.d_scale) {
      const Number scale = read("the scale of D", operation_.d_scale, CUDA_R_32F, {})[0];
      for (Number& value : values) value = times(scale, value);
    }
    d_.write(values);
  }

 private:
  Numbers read(const char* name, uintptr_t base, int32_t type, Axes axes) const {
    const View view(name, base, type, std::move(axes), Access::kRead, work_);
    d_.check_apart_from(view);
    if (workspace_) workspace_->check_apart_from(view);
    return view.read();
  }

  Numbers factor(const char* name, uintptr_t base, const Layout& layout, int32_t transform,
                 bool by_rows) const {
    Numbers values = read(name, base, layout.type, axes_of(layout, by_rows));
    if (transform != CUBLAS_OP_C) return values;
    for (Number& value : values) value = std::conj(value);
    return values;
  }

  Numbers scales(const char* name, uintptr_t base, int64_t count) const {
    if (!base) return Numbers(count, 1);
    return read(name, base, CUDA_R_32F, {{count, operation_.has_vector_scales()}});
  }

  Numbers scaled_product() const {
    const int32_t transform_a = operation_.transform_a, transform_b = operation_.transform_b;
    const Numbers a = factor("A", operands_.a, problem_.a, transform_a, transform_a == CUBLAS_OP_N);
    const Numbers b = factor("B", operands_.b, problem_.b, transform_b, transform_b != CUBLAS_OP_N);
    const size_t columns = problem_.d.columns, batches = problem_.d.batch_count;
    Numbers values = products(a, b, {rows_, columns, problem_.depth(), batches},
                              precision_of(operation_.compute_type));
    if (is_float8(problem_.a.type)) {
      const Numbers by_row = scales("the scale of A", operation_.a_scale, rows_);
      const Numbers by_column = scales("the scale of B", operation_.b_scale, columns);
      for (size_t i = 0; i < values.size(); ++i) {
        if (operation_.is_fast) values[i] = rounded(values[i], Precision::kFastFloat8Sum);
        values[i] = times(values[i], times(by_row[i % rows_], by_column[i / rows_ % columns]));
      }
    }
    if (operands_.alpha == 1.0) return values;
    for (Number& value : values) value = times(operands_.alpha, value);
    return values;
  }

  void add_c(Numbers& values) const {
    if (operands_.beta == 0.0) return;
    const Layout& layout = problem_.c;
    const Numbers c =
        operands_.c == operands_.d
            ? View("C", operands_.c, layout.type, axes_of(layout), Access::kRead, work_).read()
            : read("C", operands_.c, layout.type, axes_of(layout));
    for (size_t i = 0; i < values.size(); ++i) values[i] += times(operands_.beta, c[i]);
  }

  void apply_epilogue(Numbers& values) const {
    if (operation_.has_bias()) {
      const Axes axes{{int64_t(rows_), 1}, {problem_.d.batch_count, operation_.bias_batch_stride}};
      const Numbers bias = read("the bias", operation_.bias, problem_.bias_type(), axes);
      const size_t matrix = rows_ * problem_.d.columns;
      for (size_t i = 0; i < values.size(); ++i) values[i] += bias[i / matrix * rows_ + i % rows_];
    }
    if (!(operation_.epilogue & (CUBLASLT_EPILOGUE_RELU | CUBLASLT_EPILOGUE_GELU))) return;
    for (Number& value : values) value = activate(operation_.epilogue, value.real());
  }

  void write_amax(const Numbers& values) const {
    double largest = 0;
    for (Number value : values) largest = std::fmax(largest, std::fabs(value.real()));
    const View amax("the maximum of D", operation_.d_amax, CUDA_R_32F, {}, Access::kWrite, work_);
    amax.check_apart_from(d_);
    amax.write({largest});
  }

  const Problem& problem_;
  const Operands& operands_;
  const Work& work_;
  const Operation& operation_ = problem_.operation;
  const size_t rows_ = problem_.d.rows;
  const View d_{"D", operands_.d, problem_.d.type, axes_of(problem_.d), Access::kWrite, work_};
  std::optional<View> workspace_;
};

}  // namespace

void multiply(const Problem& problem, const Operands& operands, const Work& work) {
  Multiplication(problem, operands, work).run();
}

}  // namespace sim
