#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "cli/console.h"

namespace plumb::cli {

enum class Status : uint8_t {
  Success = 0,
  Inaccurate = 1,  ///< An accuracy verdict failed.
  BadInput = 2,    ///< Usage, model or input.
  DeviceFailed = 3,
  InternalError = 4,
};

/// Ends a command with Status::Inaccurate.
class Inaccurate : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One flag or positional argument, and the variable that takes its value. A bool is a switch and
/// a vector may be repeated. Numbers must not be negative; the help shows their initial value.
struct Option {
  std::string names;  ///< "-o,--output", or "TARGET" for a positional argument.
  std::variant<bool*, int*, int64_t*, double*, std::optional<double>*, std::string*,
               std::vector<std::string>*>
      variable;
  std::string value_name;  ///< "FILE"; empty for a switch.
  std::string help;
  bool required = false;
  std::string group = "Options";
};

struct Description {
  std::string name;
  std::string summary;
  std::vector<Option> options;        ///< Every command also gets --json and --verbose.
  std::vector<std::string> examples;  ///< Whole command lines.
  /// If set, takes the arguments that match no option, which are otherwise an error.
  std::vector<std::string>* unknown = nullptr;

  void add(const std::vector<Option>& more) {
    options.insert(options.end(), more.begin(), more.end());
  }
};

/// A subcommand. The parser fills in the variables that describe() names, then calls run(), whose
/// exceptions become a message and an exit status.
class Command {
 public:
  virtual ~Command() = default;
  virtual Description describe() = 0;
  virtual Status run(Console& console) = 0;
};

/// In the order of the help.
std::vector<std::unique_ptr<Command>> all_commands();

}  // namespace plumb::cli
