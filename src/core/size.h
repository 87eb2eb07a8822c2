#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plumb/tensor.h"

namespace plumb {

/// Both ends are included. Arithmetic on bounds saturates.
struct Bounds {
  int64_t lo = 0;
  int64_t hi = 0;
  bool operator==(const Bounds&) const = default;
};

/// No dimension is longer than this.
inline constexpr int64_t kMaxExtent = (int64_t{1} << 40);

/// The value of each symbol, by its id.
using Bindings = std::vector<int64_t>;

struct Atom;
struct Term;

/// An integer expression: one algebra for tensor sizes and for the indices inside kernels.
///
/// A Size is immutable and always in canonical form, a constant plus a sorted sum of products of
/// atoms, so == means "provably equal". A constant allocates nothing. Safe to share across threads.
class Size {
 public:
  Size(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)

  /// A size that is known at run time. Symbols are told apart by id; the name is for messages.
  /// Bounds that allow one value give that constant.
  static Size symbol(int id, std::string name, Bounds bounds = {0, kMaxExtent});

  /// A loop variable over [0, extent). Its ids are separate from those of symbols; two indices are
  /// the same if id and extent are. An extent of 1 gives the constant 0.
  static Size index(int id, Size extent);

  /// What the algebra cannot express, such as a float32 product's floor. `arguments` must hold no
  /// index. Two are equal if their names and arguments are, so the name must define the function.
  using Function = std::function<int64_t(std::span<const int64_t>)>;
  static Size opaque(std::string name, std::vector<Size> arguments, Function function,
                     Bounds bounds);

  static Size from_atom(std::shared_ptr<const Atom> atom);

  bool is_constant() const { return sum_ == nullptr; }
  /// The value of a constant; the constant term of anything else.
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  /// The atom that this is, with no coefficient or constant; else null.
  const Atom* as_atom() const;

  Bounds bounds() const;
  bool has_index() const;
  bool uses_index(int id) const;
  /// The ids of the symbols and of the indices used, sorted. Indices' extents are not searched.
  std::vector<int> symbol_ids() const;
  std::vector<int> index_ids() const;

  /// s such that this is s * index + rest, where neither s nor rest uses the index.
  std::optional<Size> stride_along(int index_id) const;
  /// The largest number known to divide every value; 0 for the constant 0.
  int64_t known_divisor() const;

  /// Division by zero gives 0, so that empty tensors need no special case. Throws InputError on
  /// overflow.
  int64_t evaluate(const Bindings& symbols, std::span<const int64_t> indices = {}) const;

  /// Replaces, all at once, each symbol and index for which `lookup` has a value, and simplifies.
  /// The extents of the indices that stay are rewritten too.
  Size substitute(const std::function<std::optional<Size>(const Atom&)>& lookup) const;
  /// Replaces index k with values[k]; indices past the end stay.
  Size with_indices(std::span<const Size> values) const;
  /// Replaces every symbol with its value.
  Size with_symbols(const Bindings& symbols) const;

  size_t hash() const;
  /// A heavy atom is written as "size#" and its hash.
  std::string str() const;

  friend bool operator==(const Size& a, const Size& b);
  /// An arbitrary total order that is the same in every run. For magnitudes, see Condition.
  friend std::strong_ordering canonical_order(const Size& a, const Size& b);

 private:
  friend struct SizeAccess;
  struct Sum;
  int64_t constant_ = 0;
  std::shared_ptr<const Sum> sum_;
};

struct Atom {
  enum class Kind : uint8_t { Symbol, Index, FloorDiv, Mod, Min, Max, Opaque };
  Kind kind = Kind::Symbol;
  int id = -1;       ///< Of a symbol or an index.
  std::string name;  ///< Of a symbol or an opaque function.
  /// Index: its extent. FloorDiv, Mod, Min, Max: the two operands. Opaque: its arguments.
  std::vector<Size> arguments;
  Size::Function function;
  Bounds bounds;
  size_t hash = 0;
  int depth = 0;  ///< How deeply atoms nest inside it.
  /// How many atoms it holds if each is counted wherever it occurs. Saturates at kSharedAtoms.
  int weight = 1;

  /// A size that uses an earlier one twice, layer after layer, doubles in weight each time. So a
  /// walk visits an atom of this weight only once.
  static constexpr int kSharedAtoms = 128;
  bool is_heavy() const { return weight == kSharedAtoms; }
};

struct Term {
  int64_t coefficient = 1;
  std::vector<std::shared_ptr<const Atom>> factors;  ///< Sorted; a power repeats its atom.
};

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator-(const Size& a);
Size operator*(const Size& a, const Size& b);
inline Size& operator+=(Size& a, const Size& b) { return a = a + b; }
inline Size& operator*=(Size& a, const Size& b) { return a = a * b; }

/// Rounds towards minus infinity; mod takes the divisor's sign.
Size floor_div(const Size& a, const Size& b);
Size ceil_div(const Size& a, const Size& b);
Size mod(const Size& a, const Size& b);
Size min(const Size& a, const Size& b);
Size max(const Size& a, const Size& b);
/// q such that a == q * b as polynomials.
std::optional<Size> divide_exactly(const Size& a, const Size& b);

/// A statement about sizes or indices.
struct Condition {
  enum class Kind : uint8_t { NonNegative, Zero, NonZero };
  Kind kind = Kind::NonNegative;
  Size expression;

  /// Its truth, if bounds and indices' extents settle it.
  std::optional<bool> decided() const;
  bool holds(const Bindings& symbols, std::span<const int64_t> indices = {}) const;
  Condition negated() const;
  std::string str() const;
  bool operator==(const Condition&) const = default;
};

inline Condition at_least(const Size& a, const Size& b) {
  return {Condition::Kind::NonNegative, a - b};
}
inline Condition less_than(const Size& a, const Size& b) { return at_least(b, a + 1); }
inline Condition equal_to(const Size& a, const Size& b) { return {Condition::Kind::Zero, a - b}; }
inline bool provably(const Condition& condition) { return condition.decided().value_or(false); }

/// A symbolic shape, or strides.
using Dims = std::vector<Size>;

Size product(std::span<const Size> dims);
Dims to_dims(const Shape& shape);
std::optional<Shape> static_shape(const Dims& dims);
Shape evaluate(const Dims& dims, const Bindings& symbols);
Dims row_major_strides(const Dims& dims);
/// The indices 0, 1, ... with these extents.
Dims indices_over(const Dims& dims);
/// "batchx3x224x224" would be ambiguous, so: "[batch, 3, 224, 224]".
std::string to_string(const Dims& dims);

}  // namespace plumb
