#include "runtime/engine/profile_points.h"

#include <algorithm>
#include <bit>

#include "runtime/inputs/signature.h"

namespace plumb::runtime {
namespace {

constexpr size_t kMostProfilePoints = 64;

std::vector<const Atom*> symbols_with_limits(const import::Signature& signature) {
  std::vector<const Atom*> symbols = shape_symbols(signature);
  std::erase_if(symbols, [](const Atom* symbol) { return symbol->bounds.hi >= kMaxExtent; });
  return symbols;
}

/// Both ends, and odd values between them: a tactic that takes those takes any.
std::vector<int64_t> ladder(Bounds bounds, int64_t ratio) {
  const int64_t least = std::min(std::max<int64_t>(bounds.lo, 1), bounds.hi);
  std::vector<int64_t> values{least};
  for (int64_t value = bounds.hi / ratio; value - 1 > least; value /= ratio)
    values.insert(values.begin() + 1, (value - 1) | 1);
  if (bounds.hi > least) values.push_back(bounds.hi);
  return values;
}

/// Nothing if it would have too many points.
std::vector<Bindings> grid(const Bindings& typical, const std::vector<const Atom*>& symbols,
                           int64_t ratio) {
  std::vector<Bindings> points{typical};
  for (const Atom* symbol : symbols) {
    std::vector<Bindings> more;
    for (Bindings& point : points) {
      for (const int64_t value : ladder(symbol->bounds, ratio)) {
        point[symbol->id] = value;
        more.push_back(point);
      }
    }
    if (more.size() > kMostProfilePoints) return {};
    points = std::move(more);
  }
  return points;
}

/// The point, or one near it that the signature accepts.
std::optional<Bindings> accepted_near(const import::Signature& signature, Bindings point) {
  if (accepts_sizes(signature, point)) return point;
  // A mask with no limit of its own has to cover the cache and the new tokens.
  int64_t sum = 0;
  for (const Atom* symbol : symbols_with_limits(signature)) sum += point[symbol->id];
  Bindings masked = point;
  for (const Atom* symbol : shape_symbols(signature)) {
    if (symbol->bounds.hi >= kMaxExtent) masked[symbol->id] = sum;
  }
  if (accepts_sizes(signature, masked)) return masked;
  // An image's sides may have to be multiples of a stride.
  for (const Atom* symbol : symbols_with_limits(signature)) {
    int64_t& value = point[symbol->id];
    value = std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)), symbol->bounds.hi);
  }
  return accepts_sizes(signature, point) ? std::optional(point) : std::nullopt;
}

}  // namespace

std::vector<int> bounded_symbols(const import::Signature& signature) {
  std::vector<int> ids;
  for (const Atom* symbol : symbols_with_limits(signature)) ids.push_back(symbol->id);
  return ids;
}

std::vector<Bindings> profile_points(const import::Signature& signature) {
  const std::vector<const Atom*> symbols = symbols_with_limits(signature);
  std::vector<Bindings> wanted;
  for (int64_t ratio = 4; wanted.empty() && ratio <= kMaxExtent; ratio *= 2)
    wanted = grid(signature.typical, symbols, ratio);
  if (wanted.empty()) {
    wanted = {signature.typical, signature.typical};
    for (const Atom* symbol : symbols) {
      wanted[0][symbol->id] = std::max<int64_t>(symbol->bounds.lo, 1);
      wanted[1][symbol->id] = symbol->bounds.hi;
    }
  }
  std::vector<Bindings> points{signature.typical};
  for (const Bindings& point : wanted) {
    const std::optional<Bindings> accepted = accepted_near(signature, point);
    if (accepted && std::ranges::count(points, *accepted) == 0) points.push_back(*accepted);
  }
  return points;
}

}  // namespace plumb::runtime
