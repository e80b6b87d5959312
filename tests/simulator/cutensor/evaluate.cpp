// The arithmetic of each operation.
#include <algorithm>

#include "cutensor/operation.h"

namespace sim::cutensor {
namespace {

double apply_to_real(Operator op, double x) {
  const auto soft_plus = [x] { return std::fmax(x, 0) + std::log1p(std::exp(-std::fabs(x))); };
  switch (op) {
    case Operator::kSqrt: return std::sqrt(x);
    case Operator::kRelu: return std::fmax(x, 0);
    case Operator::kRcp: return 1 / x;
    case Operator::kSigmoid: return 1 / (1 + std::exp(-x));
    case Operator::kTanh: return std::tanh(x);
    case Operator::kExp: return std::exp(x);
    case Operator::kLog: return std::log(x);
    case Operator::kAbs: return std::fabs(x);
    case Operator::kNeg: return -x;
    case Operator::kSin: return std::sin(x);
    case Operator::kCos: return std::cos(x);
    case Operator::kTan: return std::tan(x);
    case Operator::kSinh: return std::sinh(x);
    case Operator::kCosh: return std::cosh(x);
    case Operator::kAsin: return std::asin(x);
    case Operator::kAcos: return std::acos(x);
    case Operator::kAtan: return std::atan(x);
    case Operator::kAsinh: return std::asinh(x);
    case Operator::kAcosh: return std::acosh(x);
    case Operator::kAtanh: return std::atanh(x);
    case Operator::kCeil: return std::ceil(x);
    case Operator::kFloor: return std::floor(x);
    case Operator::kMish: return x * std::tanh(soft_plus());
    case Operator::kSwish: return x / (1 + std::exp(-x));
    case Operator::kSoftPlus: return soft_plus();
    default: return x / (std::fabs(x) + 1);
  }
}

// The header is silent on NaN, so MAX and MIN drop it, as the GPU's instructions do.
Number combine(Operator op, Number x, Number y) {
  switch (op) {
    case Operator::kAdd: return x + y;
    case Operator::kMul: return times(x, y);
    case Operator::kMax: return std::fmax(x.real(), y.real());
    default: return std::fmin(x.real(), y.real());
  }
}

Number fold(Operator op, const Number* values, size_t count, Precision precision) {
  if (count == 1) return *values;
  const size_t half = count / 2;
  const Number first = fold(op, values, half, precision);
  return rounded(combine(op, first, fold(op, values + half, count - half, precision)), precision);
}

// Values on the host, packed with the first mode fastest.
struct Dense {
  Modes modes;
  Numbers values;

  bool has(int32_t mode) const { return std::ranges::count(modes, mode) > 0; }
};

Modes joined(Modes first, const Modes& second, const Modes& third = {}) {
  for (int32_t mode : second) first.push_back(mode);
  for (int32_t mode : third) first.push_back(mode);
  return first;
}

size_t count_over(const Modes& modes, const Extents& extents) {
  size_t count = 1;
  for (int32_t mode : modes) count *= extents.at(mode);
  return count;
}

// Packs the values in the order of `modes`, and repeats them along those that they lack.
Numbers arranged(const Dense& dense, const Modes& modes, const Extents& extents) {
  Extents strides;
  for (int64_t stride = 1; int32_t mode : dense.modes) {
    strides[mode] = stride;
    stride *= extents.at(mode);
  }
  Axes axes;
  for (int32_t mode : modes) axes.push_back({extents.at(mode), strides[mode]});
  Numbers values;
  values.reserve(count_of(axes));
  for_each_offset(axes, [&](int64_t offset) { values.push_back(dense.values[offset]); });
  return values;
}

Dense contracted(const Dense& x, const Dense& y, const Modes& kept, const Extents& extents,
                 Precision precision) {
  Modes rows, columns, summed, batch;
  for (const auto& [mode, extent] : extents) {
    if (!x.has(mode) && !y.has(mode)) continue;
    const bool is_kept = std::ranges::count(kept, mode) > 0;
    (!is_kept ? summed : !y.has(mode) ? rows : !x.has(mode) ? columns : batch).push_back(mode);
  }
  const ProductShape shape{count_over(rows, extents), count_over(columns, extents),
                           count_over(summed, extents), count_over(batch, extents)};
  return {joined(rows, columns, batch),
          products(arranged(x, joined(summed, rows, batch), extents),
                   arranged(y, joined(summed, columns, batch), extents), shape, precision)};
}

class Execution {
 public:
  // Opens every operand, since even one whose scalar is zero may be read.
  Execution(const Operation& operation, const Arguments& arguments, const Work& work)
      : operation_(operation), arguments_(arguments) {
    for (size_t i = 0; i < operation.operands.size(); ++i) {
      const Tensor& tensor = operation.operands[i].tensor;
      const bool is_output = i == operation.input_count();
      views_.emplace_back();
      for (size_t block = 0; block < tensor.blocks.size(); ++block) {
        const bool is_padded = is_output && operation.kind == Kind::kPermutation;
        views_[i].emplace_back(operation.name_of(i), arguments.pointers[i][block], tensor.type,
                               is_padded ? operation.padded_output() : tensor.blocks[block].axes,
                               is_output ? Access::kWrite : Access::kRead, work);
      }
    }
    check_output_is_apart();
    if (arguments.workspace.size() == 0) return;
    const View workspace = View::scratch(arguments.workspace, work);
    for (const auto& blocks : views_) {
      for (const View& view : blocks) workspace.check_apart_from(view);
    }
  }

  void run() const {
    if (operation_.is_elementwise()) return views_.back()[0].write(padded(elementwise()));
    std::vector<Numbers> totals;
    for (const Block& block : operation_.output().tensor.blocks) {
      totals.emplace_back(count_of(block.axes));
    }
    if (arguments_.scalars[0] != 0.0) {
      switch (operation_.kind) {
        case Kind::kReduction: totals[0] = reduction(); break;
        case Kind::kBlockSparseContraction: add_block_products(totals); break;
        default: totals[0] = contraction();
      }
    }
    for (size_t block = 0; block < totals.size(); ++block) finish(block, totals[block]);
  }

 private:
  void check_output_is_apart() const {
    const size_t out = operation_.input_count();
    for (size_t own = 0; own < views_[out].size(); ++own) {
      for (size_t i = 0; i <= out; ++i) {
        const bool may_be_output = i + operation_.has_addend() >= out;
        for (size_t block = 0; block < views_[i].size(); ++block) {
          const bool is_output =
              block == own && arguments_.pointers[i][block] == arguments_.pointers[out][own];
          if (!may_be_output || !is_output) views_[out][own].check_apart_from(views_[i][block]);
        }
      }
    }
  }

  Dense input(size_t index, size_t block = 0) const {
    const Operand& operand = operation_.operands[index];
    Dense dense{operand.modes, views_[index][block].read()};
    if (operand.unary == Operator::kIdentity) return dense;
    for (Number& value : dense.values) {
      value = operand.unary == Operator::kConj
                  ? std::conj(value)
                  : rounded(apply_to_real(operand.unary, value.real()), precision_);
    }
    return dense;
  }

  Numbers scaled_input(size_t index) const {
    const Number scalar = arguments_.scalars[index];
    if (scalar == 0.0) return Numbers(count_over(modes_, extents_));
    Dense dense = input(index);
    for (Number& value : dense.values) value = rounded(times(scalar, value), precision_);
    return arranged(dense, modes_, extents_);
  }

  Numbers elementwise() const {
    Numbers result = scaled_input(0);
    for (size_t index = 1; index < operation_.input_count(); ++index) {
      const Numbers next = scaled_input(index);
      for (size_t i = 0; i < result.size(); ++i) {
        result[i] = rounded(combine(operation_.binary[index - 1], result[i], next[i]), precision_);
      }
    }
    return result;
  }

  Numbers padded(const Numbers& values) const {
    Axes inner;
    int64_t start = 0, stride = 1;
    for (size_t i = 0; i < modes_.size(); ++i) {
      inner.push_back({extents_.at(modes_[i]), stride});
      start += operation_.pad(0, i) * stride;
      stride *= inner[i].extent + operation_.pad(0, i) + operation_.pad(1, i);
    }
    Numbers result(stride, operation_.padding_value);
    const Number* next = values.data();
    for_each_offset(inner, [&](int64_t offset) { result[start + offset] = *next++; });
    return result;
  }

  Numbers reduction() const {
    Modes reduced = operation_.operands[0].modes;
    std::erase_if(reduced, [&](int32_t mode) { return operation_.output().has(mode); });
    const Numbers terms = arranged(input(0), joined(reduced, modes_), extents_);
    const size_t depth = count_over(reduced, extents_);
    Numbers totals(terms.size() / depth);
    for (size_t i = 0; i < totals.size(); ++i) {
      totals[i] = fold(operation_.binary[0], &terms[i * depth], depth, precision_);
    }
    return totals;
  }

  Numbers contraction() const {
    Dense left = input(0);
    const size_t last = operation_.input_count() - 2;
    if (operation_.kind == Kind::kTrinaryContraction) {
      const Modes kept = joined(modes_, operation_.operands[last].modes);
      left = contracted(left, input(1), kept, extents_, precision_);
      // The header promises no more than the operands' precision for the intermediate.
      for (Number& value : left.values) value = as_stored(operation_.output().tensor.type, value);
    }
    return arranged(contracted(left, input(last), modes_, extents_, precision_), modes_, extents_);
  }

  void add_block_products(std::vector<Numbers>& totals) const {
    const Operand &a = operation_.operands[0], &b = operation_.operands[1];
    const std::vector<Block>& outputs = operation_.output().tensor.blocks;
    // Unless it was asked to be reproducible, every other run sums in the opposite order.
    static bool is_odd_run = false;
    const bool is_reversed = !operation_.is_reproducible && (is_odd_run = !is_odd_run);
    for (size_t step = 0; step < a.tensor.blocks.size(); ++step) {
      const size_t i = is_reversed ? a.tensor.blocks.size() - 1 - step : step;
      for (size_t j = 0; j < b.tensor.blocks.size(); ++j) {
        Extents sections, extents;
        if (!place(a, i, sections, extents) || !place(b, j, sections, extents)) continue;
        std::vector<int32_t> coordinates;
        for (int32_t mode : modes_) coordinates.push_back(sections[mode]);
        const auto target = std::ranges::find(outputs, coordinates, &Block::coordinates);
        if (target == outputs.end()) continue;
        const Dense product = contracted(input(0, i), input(1, j), modes_, extents, precision_);
        Number* total = totals[target - outputs.begin()].data();
        for (Number term : arranged(product, modes_, extents)) {
          *total = rounded(*total + term, precision_);
          ++total;
        }
      }
    }
  }

  // Notes where a block lies along each mode. Fails if an earlier block lies elsewhere.
  static bool place(const Operand& operand, size_t index, Extents& sections, Extents& extents) {
    const Block& block = operand.tensor.blocks[index];
    for (size_t i = 0; i < operand.modes.size(); ++i) {
      const int64_t section = block.coordinates[i];
      if (sections.try_emplace(operand.modes[i], section).first->second != section) return false;
      extents[operand.modes[i]] = block.axes[i].extent;
    }
    return true;
  }

  void finish(size_t block, Numbers& totals) const {
    for (Number& total : totals) total = times(arguments_.scalars[0], total);
    if (const Number beta = arguments_.scalars[1]; beta != 0.0) {
      const Numbers addend = input(operation_.input_count() - 1, block).values;
      for (size_t i = 0; i < totals.size(); ++i) totals[i] += times(beta, addend[i]);
    }
    views_.back()[block].write(totals);
  }

  const Operation& operation_;
  const Arguments& arguments_;
  const Modes& modes_ = operation_.output().modes;
  const Extents extents_ = operation_.extents();
  const Precision precision_ = operation_.precision();
  std::vector<std::vector<View>> views_;  // By operand and block.
};

}  // namespace

void execute(const Operation& operation, const Arguments& arguments, const Work& work) {
  Execution(operation, arguments, work).run();
}

}  // namespace sim::cutensor
