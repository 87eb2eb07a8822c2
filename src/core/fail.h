#pragma once

#include <fmt/core.h>

#include <string_view>

#include "plumb/error.h"

namespace plumb {

/// fail<InputError>("input '{}' is missing", name)
template <class E, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw E(fmt::vformat(format, fmt::make_format_args(args...)));
}

[[noreturn]] void fail_internal(std::string_view what, const char* file = __builtin_FILE(),
                                int line = __builtin_LINE());

/// Checks one of our own invariants, in every build type. Never for what a user can cause.
inline void ensure(bool holds, std::string_view what, const char* file = __builtin_FILE(),
                   int line = __builtin_LINE()) {
  if (!holds) [[unlikely]]
    fail_internal(what, file, line);
}

/// The overload set of several lambdas, for std::visit.
template <class... Fs>
struct Overloaded : Fs... {
  using Fs::operator()...;
};
template <class... Fs>
Overloaded(Fs...) -> Overloaded<Fs...>;

}  // namespace plumb
