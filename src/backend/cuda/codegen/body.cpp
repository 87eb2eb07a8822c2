#include "backend/cuda/codegen/body.h"

#include <algorithm>
#include <cmath>

#include "backend/cuda/codegen/quantizing.h"
#include "core/fail.h"
#include "core/text.h"
#include "plan/half_range.h"

namespace plumb::backend::cuda::codegen {
namespace {

/// What a multiprocessor has, on every GPU from sm_80 on.
constexpr int kRegisterFile = 1 << 16;
constexpr int kMaxBlocks = 16;

std::string literal_code(const Instruction::Literal& literal, DType type) {
  const std::string_view name = type_name(type);
  if (!is_float(type)) {
    if (literal.integer == INT64_MIN) return fmt::format("{}(lowest<i64>())", name);
    return fmt::format("{}({})", name, literal.integer);
  }
  if (std::isnan(literal.real)) return fmt::format("{}(__uint_as_float(0x7fc00000u))", name);
  if (std::isinf(literal.real)) {
    return fmt::format("{}<{}>()", literal.real > 0 ? "highest" : "lowest", name);
  }
  return fmt::format("{}({:.17e})", name, literal.real);
}

bool has_rough_form(ir::ScalarOp op) {
  using enum ir::ScalarOp;
  return op == Div || op == Rsqrt || op == Exp || op == Sigmoid || op == Silu || op == Gelu ||
         op == GeluTanh;
}

/// Whether it is an activation whose result is never far below zero.
bool is_bounded_below(const Instruction& instruction) {
  using enum ir::ScalarOp;
  const auto* apply = instruction.as<Instruction::Apply>();
  return apply && instruction.type == DType::F32 &&
         (apply->op == Relu || apply->op == Silu || apply->op == Gelu || apply->op == GeluTanh);
}

std::string guarded(const std::string& condition, const std::string& statement) {
  return condition == "true" ? statement : fmt::format("if ({}) {}", condition, statement);
}

}  // namespace

Body::Body(const plan::Kernel& kernel, Parameters& parameters, int axis, int width)
    : kernel_(&kernel),
      parameters_(&parameters),
      lanes_{axis, width},
      ragged_(width > 1 && dividing_width(kernel.axes[axis], width) != width),
      literals_are_arguments_(parameters.multiplies_codes() || quantizes(kernel)),
      rough_(tolerates_roughness(kernel, parameters)),
      watched_(kernel.body.size()),
      values_(kernel.body.size()),
      packs_(kernel.body.size()) {
  if (parameters.watches()) {
    watched_ = plan::stores_that_may_overflow(
        kernel, [&](plan::BufferId buffer) { return parameters.dtype(buffer); });
  }
  for (const Instruction& instruction : kernel.body) {
    varies_.push_back(width > 1 && varies(instruction));
    if (const auto* indirect = instruction.as<Instruction::Indirect>()) {
      indirect_[indirect->id] = static_cast<int>(varies_.size()) - 1;
      if (varies_.back()) lanes_.scattered.push_back(indirect->id);
    }
  }
}

bool Body::all_uniform(const std::vector<Condition>& conditions) const {
  return std::ranges::all_of(conditions, [&](const auto& c) { return is_uniform(c, lanes_); });
}

bool Body::varies(const Instruction& instruction) const {
  const auto moves = [&](const Size& size) { return !pattern_of(size, lanes_).uniform(); };
  const bool by_args = std::ranges::any_of(instruction.args, [&](int arg) { return varies_[arg]; });
  return std::visit(
      Overloaded{
          [&](const Instruction::IndexValue& op) { return moves(op.value); },
          [&](const Instruction::Test& op) { return !all_uniform(op.conditions); },
          [&](const Instruction::Load& op) { return moves(op.offset) || !all_uniform(op.mask); },
          [&](const Instruction::Indirect& op) { return by_args || !all_uniform(op.mask); },
          [&](const Instruction::Reduce&) { return !kernel_->reduced[lanes_.axis]; },
          [&](const Instruction::Accumulator&) { return true; },
          [&](const Instruction::Store& op) { return moves(op.offset); },
          [&](const auto&) { return by_args; }},
      instruction.op);
}

void Body::name_flat(std::vector<int> axes, std::string name) {
  const int id = kFirstFlatId + static_cast<int>(flat_.size());
  flat_.emplace_back(FlatAxes(kernel_->axes, std::move(axes), id), std::move(name));
}

void Body::keep_points(Code& declarations, int chunks) {
  declarations_ = &declarations;
  chunks_ = chunks;
}

std::string Body::index_name(int id, bool each_lane) const {
  if (const auto found = indirect_.find(id); found != indirect_.end()) {
    return fmt::format("idx({}{})", values_[found->second], varies_[found->second] ? "[l]" : "");
  }
  const bool is_flat = id >= kFirstFlatId;
  const std::string name = is_flat ? flat_[id - kFirstFlatId].second : fmt::format("i{}", id);
  const bool moves =
      is_flat ? flat_[id - kFirstFlatId].first.contains(lanes_.axis) : id == lanes_.axis;
  return moves && each_lane ? fmt::format("({} + l)", name) : name;
}

std::string Body::index_code(const Size& size, bool each_lane) {
  Size simplest = size;
  for (const auto& [axes, name] : flat_) simplest = axes.collapse(simplest).value_or(simplest);
  parameters_->computes(simplest);
  return to_code(simplest, [&](int id) { return index_name(id, each_lane); }, *parameters_);
}

std::string Body::lanes_left() {
  return fmt::format("{} - i{}", parameters_->value(kernel_->axes[lanes_.axis]), lanes_.axis);
}

std::string Body::conditions_code(const std::vector<Condition>& conditions, bool each_lane,
                                  bool in_range_too) {
  std::vector<std::string> parts;
  if (in_range_too && each_lane && ragged_) parts.push_back("l < " + lanes_left());
  for (const Condition& condition : conditions) {
    const char* relation = condition.kind == Condition::Kind::NonNegative ? ">="
                           : condition.kind == Condition::Kind::Zero      ? "=="
                                                                          : "!=";
    const bool per_lane = each_lane && !is_uniform(condition, lanes_);
    parts.push_back(fmt::format("{} {} 0", index_code(condition.expression, per_lane), relation));
  }
  return parts.empty() ? "true" : join(parts, " && ");
}

std::string Body::pack_type(int n) const {
  const Instruction& instruction = kernel_->body[n];
  const auto* load = instruction.as<Instruction::Load>();
  const plan::BufferId buffer = load ? load->buffer : instruction.as<Instruction::Store>()->buffer;
  return fmt::format("Pack<{}, {}>", type_name(parameters_->dtype(buffer)), width_of(n));
}

bool Body::reads_constant(int n) const {
  return parameters_->is_constant(kernel_->body[n].as<Instruction::Load>()->buffer);
}

void Body::fetch(Code& code, int n) {
  for (const int arg : kernel_->body[n].args) lane(code, arg);
  code.line("{} r{};", pack_type(n), n);
  fetch(code, n, fmt::format("r{}", n));
}

void Body::fetch(Code& code, int n, const std::string& pack) {
  const auto& load = *kernel_->body[n].as<Instruction::Load>();
  const Pattern pattern = pattern_of(load.offset, lanes_);
  const bool whole = !varies_[n] || (pattern.contiguous() && all_uniform(load.mask));
  const int64_t skipped = load.mask.empty() ? parameters_->skipped(load.offset) : 0;
  const std::string pointer = parameters_->pointer(load.buffer, skipped);
  const std::string offset = index_code(load.offset - skipped, !whole);
  const std::string mask = conditions_code(load.mask, !whole, true);
  if (!whole || !load.mask.empty()) code.line("{} = {{}};", pack);
  if (whole) {
    const std::string left = ragged_ && varies_[n] ? ", " + lanes_left() : "";
    code.append(guarded(mask, fmt::format("{} = load<{}, {}>({} + ({}){});", pack, width_of(n),
                                          pattern.alignment, pointer, offset, left)));
  } else {
    code.line("LANES({}) {}", lanes_.width,
              guarded(mask, fmt::format("{}.set(l, {}[{}]);", pack, pointer, offset)));
  }
  packs_[n] = pack;
}

std::string Body::apply_code(Code& code, int n) {
  const Instruction& instruction = kernel_->body[n];
  const auto [op, as_written] = *instruction.as<Instruction::Apply>();
  std::vector<std::string> operands;
  operands.reserve(instruction.args.size());
  for (const int arg : instruction.args) operands.push_back(lane(code, arg));
  std::string_view form = "op";
  if (op == ir::ScalarOp::Div && instruction.type == DType::F32 &&
      only_becomes_codes(*kernel_, n)) {
    form = "quantizing";
  } else if (as_written) {
    if (op == ir::ScalarOp::Mul) form = "lone";
  } else if (rough_[n] && instruction.type == DType::F32 && has_rough_form(op)) {
    form = "rough";
  }
  return fmt::format("{}_{}({})", form, ir::info(op).name, join(operands, ", "));
}

/// One of the forms that quantizing.h describes.
std::optional<std::string> Body::short_form(Code& code, int n) {
  const Instruction& instruction = kernel_->body[n];
  const auto* literal = instruction.as<Instruction::Literal>();
  if (literal && literals_are_arguments_ && instruction.type == DType::F32)
    return parameters_->number(n, static_cast<float>(literal->real));
  if (const std::optional<float> reciprocal = reciprocal_scale(*kernel_, n)) {
    const std::string value = lane(code, instruction.args[0]);
    return fmt::format("{} * {}", value, parameters_->number(n, *reciprocal));
  }
  if (is_redundant_relu(*kernel_, n)) return lane(code, instruction.args[0]);
  if (const std::optional<Rounding> rounding = as_rounding(*kernel_, n)) {
    const std::string value = lane(code, rounding->value);
    return fmt::format("round_and_shift({}, {})", value,
                       rounding->zero_point ? parameters_->number(n, *rounding->zero_point) : "0");
  }
  const std::optional<int> byte = widened_byte(*kernel_, n);
  if (!byte) return std::nullopt;
  const Instruction& code_of = kernel_->body[*byte];
  if (code_of.as<Instruction::Load>() && !declarations_) {
    if (!is_fetched(*byte)) fetch(code, *byte);
    return fmt::format("float_at({}, {})", packs_[*byte], varies_[*byte] ? "l" : "0");
  }
  // Codes that are dequantised at once still go through bytes, since that is the cheapest clamp.
  const std::optional<CodePacking> packing = code_packing(*kernel_, n, code_of.type);
  if (!packing) return std::nullopt;
  const std::string values = spread(code, packing->value, width_of(n));
  const std::string codes = fmt::format("a{}", arrays_++);
  code.line("const auto {} = {}<{}>({});", codes, packing->function, type_name(code_of.type),
            values);
  return fmt::format("float_at({}, {})", codes, varies_[n] ? "l" : "0");
}

std::string Body::expression(Code& code, int n) {
  if (std::optional<std::string> form = short_form(code, n)) return std::move(*form);
  const Instruction& instruction = kernel_->body[n];
  const bool each_lane = varies_[n];
  for (const int arg : instruction.args) lane(code, arg);
  return std::visit(
      Overloaded{
          [&](const Instruction::Literal& op) { return literal_code(op, instruction.type); },
          [&](const Instruction::IndexValue& op) { return index_code(op.value, each_lane); },
          [&](const Instruction::Test& op) {
            return conditions_code(op.conditions, each_lane, false);
          },
          [&](const Instruction::Load&) {
            if (!is_fetched(n)) fetch(code, n);
            return packs_[n] + (each_lane ? "[l]" : "[0]");
          },
          [&](const Instruction::Indirect& op) {
            const std::string extent = parameters_->value(op.extent);
            const std::string mask = conditions_code(op.mask, each_lane, true);
            return fmt::format("checked_index({}, {}, {}, {})", lane(code, instruction.args[0]),
                               extent, mask, parameters_->fault());
          },
          [&](const Instruction::Apply&) { return apply_code(code, n); },
          [&](const Instruction::Convert& op) {
            return fmt::format("widen(convert<{}>({}))", type_name(op.to),
                               lane(code, instruction.args[0]));
          },
          [&](const auto&) -> std::string { fail_internal("the schedule gives this value"); }},
      instruction.op);
}

void Body::define(Code& code, int n, const std::string& expression) {
  const Instruction& instruction = kernel_->body[n];
  const std::string_view type = type_name(instruction.type);
  const std::string lanes = varies_[n] ? fmt::format("[{}]", lanes_.width) : "";
  if (declarations_ && !instruction.per_row) {
    declarations_->line("{} v{}[{}]{};", type, n, chunks_, lanes);
    values_[n] = fmt::format("v{}[c]", n);
  } else {
    code.line("{} v{}{};", type, n, lanes);
    values_[n] = fmt::format("v{}", n);
  }
  if (varies_[n]) {
    code.line("LANES({}) {}[l] = {};", lanes_.width, values_[n], expression);
  } else {
    code.line("{} = {};", values_[n], expression);
  }
}

std::string Body::lane(Code& code, int n) {
  if (values_[n].empty()) define(code, n, expression(code, n));
  return varies_[n] ? values_[n] + "[l]" : values_[n];
}

std::string Body::spread(Code& code, int n, int width) {
  const std::string value = lane(code, n);
  if (varies_[n] && width == lanes_.width) return values_[n];
  std::string name = fmt::format("a{}", arrays_++);
  code.line("{} {}[{}];", type_name(kernel_->body[n].type), name, width);
  code.line("LANES({}) {}[l] = {};", width, name, value);
  return name;
}

std::optional<int> Body::stored_relu(int n) const {
  const Instruction& store = kernel_->body[n];
  const Instruction& value = kernel_->body[store.args[0]];
  const auto* apply = value.as<Instruction::Apply>();
  const bool suits = apply && apply->op == ir::ScalarOp::Relu && !apply->as_written &&
                     value.type == DType::F32 && width_of(n) % 2 == 0 && !declarations_ &&
                     is_half(parameters_->dtype(store.as<Instruction::Store>()->buffer));
  return suits ? std::optional(value.args[0]) : std::nullopt;
}

std::string Body::packed_value(Code& code, int n) {
  const Instruction& instruction = kernel_->body[n];
  const DType type = parameters_->dtype(instruction.as<Instruction::Store>()->buffer);
  const std::optional<int> relu = stored_relu(n);
  const auto [function, value] =
      relu ? CodePacking{"pack_relu", *relu}
           : code_packing(*kernel_, n, type).value_or(CodePacking{"pack", instruction.args[0]});
  return fmt::format("{}<{}>({})", function, type_name(type), spread(code, value, width_of(n)));
}

void Body::write(Code& code, int n, const std::string& pack) {
  const auto& store = *kernel_->body[n].as<Instruction::Store>();
  const Pattern pattern = pattern_of(store.offset, lanes_);
  const int64_t skipped = parameters_->skipped(store.offset);
  const std::string pointer = parameters_->pointer(store.buffer, skipped);
  const Size offset = store.offset - skipped;
  if (!varies_[n] || pattern.contiguous()) {
    const std::string left = ragged_ && varies_[n] ? ", " + lanes_left() : "";
    code.line("::store<{}, {}>({} + ({}), {}{});", width_of(n), pattern.alignment, pointer,
              index_code(offset), pack, left);
    return;
  }
  code.line("const auto w{} = {};", n, pack);
  const std::string assignment =
      fmt::format("{}[{}] = w{}.get(l);", pointer, index_code(offset, true), n);
  code.line("LANES({}) {}", lanes_.width, guarded(conditions_code({}, true, true), assignment));
}

std::string Body::peak_rank(Code& code, int n) {
  // Lanes past the end of the axis hold whatever the instructions make of zeros.
  const std::string left = ragged_ && varies_[n] ? ", " + lanes_left() : "";
  const int value = kernel_->body[n].args[0];
  return fmt::format("{}peak_rank({}{})", is_bounded_below(kernel_->body[value]) ? "positive_" : "",
                     spread(code, stored_relu(n).value_or(value), width_of(n)), left);
}

void Body::watch(Code& code, int n) {
  if (!is_watched(n)) return;
  const std::string rank = peak_rank(code, n);
  code.line("{}.note({});", parameters_->watch(), rank);
}

void Body::store(Code& code, int n) {
  write(code, n, packed_value(code, n));
  watch(code, n);
}

std::vector<Digit> digits_over(const Dims& extents, const std::vector<int>& axes, int vector_axis,
                               int width) {
  std::vector<Digit> digits;
  for (size_t k = axes.size(); k-- > 0;) {
    const int scale = axes[k] == vector_axis ? width : 1;
    digits.push_back({axes[k], ceil_div(extents[axes[k]], scale), scale});
  }
  return digits;
}

Size count_of(const std::vector<Digit>& digits) {
  Size count = 1;
  for (const Digit& digit : digits) count *= digit.base;
  return count;
}

void define_coordinates(Code& code, const std::string& number, const std::vector<Digit>& digits,
                        Parameters& parameters) {
  if (digits.empty()) return;
  const std::string rest = fmt::format("rest{}", digits[0].axis);
  code.line("idx {} = {};", rest, number);
  std::vector<int> defined;
  for (const Digit& digit : digits) {
    std::string value = &digit == &digits.back()
                            ? rest
                            : fmt::format("take_digit({}, {})", rest, parameters.value(digit.base));
    if (digit.scale != 1) value += fmt::format(" * {}", digit.scale);
    if (std::ranges::count(defined, digit.axis)) {
      code.line("i{} += {};", digit.axis, value);
    } else {
      code.line("[[maybe_unused]] idx i{} = {};", digit.axis, value);
      defined.push_back(digit.axis);
    }
  }
}

std::string kernel_text(const std::string& entry, LaunchBounds bounds, const Parameters& parameters,
                        const Code& body, const std::vector<std::string>& more) {
  std::vector<std::string> declarations = parameters.declarations();
  declarations.insert(declarations.end(), more.begin(), more.end());
  std::string limits = std::to_string(bounds.threads);
  if (bounds.registers > 0) {
    const int64_t per_block = divide_up(bounds.threads, 32) * 32 * bounds.registers;
    limits += fmt::format(", {}", std::clamp<int64_t>(kRegisterFile / per_block, 1, kMaxBlocks));
  }
  Code code;
  code.open("extern \"C\" __global__ void __launch_bounds__({}) {}({})", limits, entry,
            join(declarations, ", "));
  code.line("grid_release();");
  if (const std::string watch = parameters.watch_declaration(); !watch.empty())
    code.line("{}", watch);
  code.append(body.text());
  code.close();
  return code.text();
}

}  // namespace plumb::backend::cuda::codegen
