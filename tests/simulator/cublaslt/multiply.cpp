#include <algorithm>

#include "core/errors.h"
#include "core/floats.h"
#include "cublaslt/problem.h"

namespace sim {
namespace {

// One operand in device memory, checked against its allocation.
class Matrix {
 public:
  Matrix(const char* name, uintptr_t base, const Layout& layout, Access access, const Work& work)
      : name_(name), base_(base), layout_(layout) {
    extent_ = {base, column(layout.batch_count - 1, layout.columns - 1).end};
    try {
      allocation_ = &use(extent_, access, work);
    } catch (const Fault& fault) {
      throw Fault{fault.status, format("%s (%s)", fault.message.c_str(), name)};
    }
  }

  // One matrix of the batch as floats: its columns one after another, or its rows if `by_rows`.
  std::vector<float> read(int batch, bool by_rows = false) const {
    std::vector<float> values(layout_.rows * layout_.columns);
    for (size_t j = 0; j < layout_.columns; ++j) {
      const Span span = column(batch, j);
      if (std::memchr(allocation_->states_at(span.begin), kUnwritten, span.size())) {
        throw Fault{CUDA_ERROR_LAUNCH_FAILED,
                    format("uninitialised memory: column %zu of %s", j, name_)};
      }
      for (size_t i = 0; i < layout_.rows; ++i) {
        values[by_rows ? i * layout_.columns + j : j * layout_.rows + i] = load(span.begin, i);
      }
    }
    return values;
  }

  void write(int batch, const std::vector<float>& values) const {
    for (size_t j = 0; j < layout_.columns; ++j) {
      const Span span = column(batch, j);
      for (size_t i = 0; i < layout_.rows; ++i) store(span.begin, i, values[j * layout_.rows + i]);
      std::memset(allocation_->states_at(span.begin), kWritten, span.size());
    }
  }

  // Views may interleave without touching, so this compares column by column.
  void check_apart_from(const Matrix& other) const {
    if (!extent_.overlaps(other.extent_)) return;
    const std::vector<Span> own = sorted_columns();
    for (Span theirs : other.sorted_columns()) {
      const auto next = std::ranges::upper_bound(own, theirs.begin, {}, &Span::end);
      if (next != own.end() && next->overlaps(theirs)) report_overlap(other.name_);
    }
  }

  void check_apart_from_itself() const {
    const std::vector<Span> own = sorted_columns();
    if (std::ranges::adjacent_find(own, &Span::overlaps) != own.end()) report_overlap("itself");
  }

 private:
  Span column(int batch, size_t j) const {
    const size_t first = batch * layout_.batch_stride + j * layout_.ld;
    return {base_ + first * layout_.element_bytes(),
            base_ + (first + layout_.rows) * layout_.element_bytes()};
  }

  std::vector<Span> sorted_columns() const {
    std::vector<Span> columns;
    for (int batch = 0; batch < layout_.batch_count; ++batch) {
      for (size_t j = 0; j < layout_.columns; ++j) columns.push_back(column(batch, j));
    }
    std::ranges::sort(columns, {}, &Span::begin);
    return columns;
  }

  [[noreturn]] void report_overlap(const char* other) const {
    throw Fault{CUDA_ERROR_LAUNCH_FAILED, format("race: %s overlaps %s", name_, other)};
  }

  float load(uintptr_t column, size_t i) const {
    if (layout_.type == CUDA_R_32F) return reinterpret_cast<const float*>(column)[i];
    const uint16_t bits = reinterpret_cast<const uint16_t*>(column)[i];
    return layout_.type == CUDA_R_16F ? widen_f16(bits) : widen_bf16(bits);
  }

  void store(uintptr_t column, size_t i, float value) const {
    if (layout_.type == CUDA_R_32F) {
      reinterpret_cast<float*>(column)[i] = value;
    } else {
      reinterpret_cast<uint16_t*>(column)[i] =
          layout_.type == CUDA_R_16F ? narrow_f16(value) : narrow_bf16(value);
    }
  }

  const char* name_;
  uintptr_t base_;
  Layout layout_;
  Span extent_;
  Allocation* allocation_;
};

// Sums in float32, in several chains, as the hardware does.
float dot(const float* x, const float* y, size_t length) {
  constexpr size_t kChains = 8;
  float chains[kChains] = {};
  size_t k = 0;
  for (; k + kChains <= length; k += kChains) {
    for (size_t chain = 0; chain < kChains; ++chain) chains[chain] += x[k + chain] * y[k + chain];
  }
  float sum = 0;
  for (; k < length; ++k) sum += x[k] * y[k];
  for (float chain : chains) sum += chain;
  return sum;
}

float activate(uint32_t epilogue, float x) {
  // The header says max(x, 0), which on a GPU turns NaN into 0.
  if (epilogue & CUBLASLT_EPILOGUE_RELU) return std::fmax(x, 0.0f);
  if (!(epilogue & CUBLASLT_EPILOGUE_GELU)) return x;
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

}  // namespace

void multiply(const Problem& problem, const Operands& operands, const Work& work) {
  const Operation& operation = problem.operation;
  const size_t rows = problem.d.rows, columns = problem.d.columns, depth = problem.depth();

  const Matrix a("A", operands.a, problem.a, Access::kRead, work);
  const Matrix b("B", operands.b, problem.b, Access::kRead, work);
  const Matrix d("D", operands.d, problem.d, Access::kWrite, work);
  d.check_apart_from_itself();
  d.check_apart_from(a);
  d.check_apart_from(b);
  std::optional<Matrix> c, bias;
  if (operands.beta != 0) {
    c.emplace("C", operands.c, problem.c, Access::kRead, work);
    if (operands.c != operands.d) d.check_apart_from(*c);
  }
  if (operation.has_bias()) {
    Layout vector = problem.d;
    vector.columns = 1;
    vector.batch_stride = operation.bias_batch_stride;
    d.check_apart_from(bias.emplace("the bias", operation.bias, vector, Access::kRead, work));
  }
  if (const Span workspace = operands.workspace; workspace.size() > 0) {
    const Allocation& allocation = use(workspace, Access::kWrite, work);
    std::memset(allocation.states_at(workspace.begin), kUnwritten, workspace.size());
  }

  for (int batch = 0; batch < problem.d.batch_count; ++batch) {
    const std::vector<float> left = a.read(batch, operation.transform_a == CUBLAS_OP_N);
    const std::vector<float> right = b.read(batch, operation.transform_b != CUBLAS_OP_N);
    const std::vector<float> offsets = bias ? bias->read(batch) : std::vector<float>(rows);
    std::vector<float> result = c ? c->read(batch) : std::vector<float>(rows * columns);
    for (size_t j = 0; j < columns; ++j) {
      for (size_t i = 0; i < rows; ++i) {
        float& value = result[j * rows + i];
        const float product = dot(&left[i * depth], &right[j * depth], depth);
        value = activate(operation.epilogue,
                         operands.alpha * product + operands.beta * value + offsets[i]);
      }
    }
    d.write(batch, result);
  }
}

}  // namespace sim
