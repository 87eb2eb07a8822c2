#include "backend/cuda/codegen/program.h"

#include <algorithm>
#include <cmath>

#include "backend/cuda/codegen/code.h"

namespace plumb::backend::cuda::codegen {
namespace {

/// Half the range of an int: threads past the end of an axis count on a little before they stop.
constexpr double kNarrowLimit = 1 << 30;

/// A bound on an expression's magnitude at given sizes. `peak` covers its parts too.
class Magnitude {
 public:
  explicit Magnitude(const Bindings& sizes) : sizes_(sizes) {}

  double of(const Size& size) {
    if (!size.has_index()) return note(std::abs(static_cast<double>(size.evaluate(sizes_))));
    double sum = std::abs(static_cast<double>(size.constant()));
    for (const Term& term : size.terms()) {
      double product = std::abs(static_cast<double>(term.coefficient));
      for (const auto& factor : term.factors) product *= std::max(of(factor), 1.0);
      sum += product;
    }
    return note(sum);
  }

  double peak() const { return peak_; }

 private:
  double of(const std::shared_ptr<const Atom>& atom) {
    if (atom->kind == Atom::Kind::Symbol || atom->kind == Atom::Kind::Opaque) {
      return of(Size::from_atom(atom));
    }
    const double a = of(atom->arguments[0]);
    if (atom->kind == Atom::Kind::Index) return a - 1;
    const double b = of(atom->arguments[1]);
    if (atom->kind == Atom::Kind::Mod) return b;
    if (atom->kind != Atom::Kind::FloorDiv) return std::max(a, b);
    return atom->arguments[1].has_index() ? a : std::ceil(a / std::max(b, 1.0));
  }

  double note(double value) {
    peak_ = std::max(peak_, value);
    return value;
  }

  const Bindings& sizes_;
  double peak_ = 0;
};

}  // namespace

plan::BufferId Parameters::add_packed(int index, DType dtype) {
  packed_.push_back({index, dtype});
  return static_cast<plan::BufferId>(buffers_->size() + packed_.size() - 1);
}

const Parameters::Packed* Parameters::packed(plan::BufferId buffer) const {
  return buffer < buffers_->size() ? nullptr : &packed_.at(buffer - buffers_->size());
}

DType Parameters::dtype(plan::BufferId buffer) const {
  return packed(buffer) ? packed(buffer)->dtype : (*buffers_)[buffer].dtype;
}

bool Parameters::is_constant(plan::BufferId buffer) const {
  return packed(buffer) || (*buffers_)[buffer].role == plan::Buffer::Role::Constant;
}

std::string Parameters::pointer(plan::BufferId buffer, int64_t skipped_elements) {
  for (const Entry& entry : entries_) {
    if (entry.buffer == buffer && entry.skipped_elements == skipped_elements) return entry.name;
  }
  Pointer address = packed(buffer) ? Pointer{Pointer::Space::Packed, packed(buffer)->index}
                                   : Pointer{Pointer::Space::Buffer, buffer};
  address.byte_offset = skipped_elements * static_cast<int64_t>(byte_size(dtype(buffer)));
  entries_.push_back({fmt::format("{}*", type_name(dtype(buffer))),
                      fmt::format("b{}", entries_.size()), Argument{address}, buffer,
                      skipped_elements});
  return entries_.back().name;
}

std::string Parameters::value(const Size& size) {
  computes(size);
  if (size.is_constant()) return std::to_string(size.constant());
  for (const Entry& entry : entries_) {
    const Size* known = std::get_if<Size>(&entry.value);
    if (known && *known == size) return entry.name;
  }
  entries_.push_back({"idx", fmt::format("s{}", entries_.size()), size});
  return entries_.back().name;
}

std::string Parameters::number(int n, float value) {
  std::string name = fmt::format("number{}", n);
  if (std::ranges::find(entries_, name, &Entry::name) == entries_.end())
    entries_.push_back({"float", name, Argument{value}});
  return name;
}

std::string Parameters::fault() {
  if (std::ranges::find(entries_, "fault", &Entry::name) == entries_.end()) {
    entries_.push_back({"int*", "fault", Argument{Pointer{Pointer::Space::Fault}}});
    entries_.push_back({"int", "step", Argument{int32_t{step_id_}}});
  }
  return "fault, step";
}

std::string Parameters::watch() {
  if (watch_declaration().empty())
    entries_.push_back({"u8*", "overflow", Argument{Pointer{Pointer::Space::Overflow}}});
  return "watch";
}

std::string Parameters::watch_declaration() const {
  if (std::ranges::find(entries_, "overflow", &Entry::name) == entries_.end()) return "";
  return fmt::format("Watch<{}> watch{{overflow}};", overflow_limit_);
}

void Parameters::computes(const Size& size) {
  if (std::ranges::find(computed_, size) == computed_.end()) computed_.push_back(size);
}

bool Parameters::needs_wide(const Bindings& sizes) const {
  Magnitude magnitude(sizes);
  for (const Size& size : computed_) magnitude.of(size);
  return magnitude.peak() > kNarrowLimit;
}

std::vector<std::string> Parameters::declarations(const std::string& prefix) const {
  std::vector<std::string> result;
  result.reserve(entries_.size());
  for (const Entry& entry : entries_) result.push_back(entry.type + " " + prefix + entry.name);
  return result;
}

std::vector<std::string> Parameters::names(const std::string& prefix) const {
  std::vector<std::string> result;
  result.reserve(entries_.size());
  for (const Entry& entry : entries_) result.push_back(prefix + entry.name);
  return result;
}

void Parameters::bind(const Bindings& sizes, bool wide, std::vector<Argument>& to) const {
  for (const Entry& entry : entries_) {
    const Size* size = std::get_if<Size>(&entry.value);
    to.push_back(size ? index_argument(size->evaluate(sizes), wide)
                      : std::get<Argument>(entry.value));
  }
}

Argument index_argument(int64_t value, bool wide) {
  return wide ? Argument{value} : Argument{static_cast<int32_t>(value)};
}

std::string preamble(bool wide) {
  return fmt::format(
      "#include \"codegen/reduce.cuh\"\n#include \"codegen/watch.cuh\"\nusing idx = {};\n",
      wide ? "i64" : "i32");
}

GeneratedKernel::GeneratedKernel(const std::string& entry, const std::string& text,
                                 Parameters parameters)
    : parameters_(std::move(parameters)),
      narrow_(std::make_shared<Source>(Source{entry, preamble(false) + text})),
      wide_(std::make_shared<Source>(Source{entry, preamble(true) + text})) {}

KernelLaunch GeneratedKernel::launch(const Bindings& sizes, int64_t blocks, int threads,
                                     const std::vector<int64_t>& more) const {
  const auto is_large = [](int64_t value) { return static_cast<double>(value) > kNarrowLimit; };
  const bool wide = parameters_.needs_wide(sizes) || is_large(blocks * threads) ||
                    std::ranges::any_of(more, is_large);
  KernelLaunch launch{
      .source = wide ? wide_ : narrow_, .grid = {blocks, 1, 1}, .block = {threads, 1, 1}};
  parameters_.bind(sizes, wide, launch.arguments);
  for (const int64_t value : more) launch.arguments.push_back(index_argument(value, wide));
  return launch;
}

}  // namespace plumb::backend::cuda::codegen
