// Parses the command line. CLI11 is slow to compile, so no other file includes it.

#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>

#include "cli/command.h"
#include "plumb/cancel.h"
#include "plumb/doctor.h"
#include "plumb/error.h"

namespace plumb::cli {
namespace {

template <class T>
constexpr bool kIsNumber = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

std::string check_not_negative(const std::string& text) {
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  const bool valid = !text.empty() && *end == '\0' && number >= 0 && std::isfinite(number);
  return valid ? "" : "'" + text + "' is not a number of 0 or more";
}

template <class T>
CLI::Option* bind(CLI::App& app, const Option& option, T* variable) {
  const CLI::Validator not_negative(check_not_negative, "");
  if constexpr (std::is_same_v<T, bool>) {
    return app.add_flag(option.names, *variable, option.help);
  } else if constexpr (std::is_same_v<T, std::optional<double>>) {
    const auto set = [variable](const double& value) { *variable = value; };
    return app.add_option_function<double>(option.names, set, option.help)->check(not_negative);
  } else if constexpr (kIsNumber<T>) {
    CLI::Option* bound = app.add_option(option.names, *variable, option.help)->check(not_negative);
    return *variable > 0 ? bound->capture_default_str() : bound;
  } else if constexpr (std::is_same_v<T, std::string>) {
    return app.add_option(option.names, *variable, option.help);
  } else {
    // One value for each use of the flag, so that a positional argument may follow it.
    return app.add_option(option.names, *variable, option.help)->allow_extra_args(false);
  }
}

CLI::App* add_command(CLI::App& program, Description description, Console& console,
                      std::optional<double>& deadline) {
  description.add({
      {"--json", &console.json, "", "Print the result as one JSON object"},
      {"-v,--verbose", &console.verbose, "", "List each rewrite, fusion and tactic's time"},
      {"--deadline", &deadline, "SECONDS", "Give up, with status 2, after this long"},
  });
  CLI::App* app = program.add_subcommand(description.name, description.summary);
  for (const Option& option : description.options) {
    const auto bind_to = [&](auto* variable) { return bind(*app, option, variable); };
    CLI::Option* bound = std::visit(bind_to, option.variable);
    bound->type_name(option.value_name)->required(option.required)->group(option.group);
  }
  if (description.unknown != nullptr) {
    app->allow_extras()->callback([app, kept = description.unknown] { *kept = app->remaining(); });
  }
  std::string footer = "Examples:";
  for (const std::string& example : description.examples) footer += "\n  " + example;
  app->footer(footer);
  return app;
}

void expect_command(const std::string& word, const std::vector<CLI::App*>& apps) {
  std::string names;
  for (const CLI::App* app : apps) {
    if (app->get_name() == word) return;
    names += (names.empty() ? "" : ", ") + app->get_name();
  }
  throw UsageError("there is no command '" + word + "'; the commands are " + names);
}

constexpr const char* kSummary =
    "Plumb compiles ONNX models into engines for NVIDIA GPUs and CPUs, and shows how far each\n"
    "result is from the exact one.";

constexpr const char* kFooter =
    "Examples:\n"
    "  plumb build model.onnx --precision fp16 -o model.plumb\n"
    "  plumb run model.plumb --inputs in.npz --save-outputs out.npz\n"
    "  plumb check model.plumb\n"
    "  plumb build --help\n\n"
    "Exit status: 0 success; 1 an accuracy verdict failed or is inconclusive;\n"
    "2 bad usage, model or input; 3 the device or a library failed; 4 an internal error.";

Status dispatch(int argc, char** argv, Console& console) {
  CLI::App program(kSummary, "plumb");
  program.get_formatter()->column_width(34);
  program.set_version_flag("--version", "plumb " + version());
  program.require_subcommand(0, 1);
  const auto commands = all_commands();
  std::optional<double> seconds;
  std::vector<CLI::App*> apps;
  apps.reserve(commands.size());
  for (const auto& command : commands) {
    apps.push_back(add_command(program, command->describe(), console, seconds));
  }
  program.footer(kFooter);

  if (argc > 1 && argv[1][0] != '-') expect_command(argv[1], apps);
  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& request) {
    program.exit(request);
    return Status::Success;
  } catch (const CLI::ParseError& error) {
    const auto chosen = program.get_subcommands();
    const std::string name = chosen.empty() ? "" : " " + chosen.front()->get_name();
    throw UsageError(std::string(error.what()) + "; see 'plumb" + name + " --help'");
  }
  std::optional<Deadline> deadline;
  if (seconds) deadline.emplace(std::chrono::duration<double>(*seconds));
  for (size_t i = 0; i < commands.size(); ++i) {
    if (apps[i]->parsed()) return commands[i]->run(console);
  }
  console.say(program.help());
  return Status::BadInput;
}

Status run_program(int argc, char** argv) {
  Console console;
  const auto failed = [&](Status status, const std::string& message) {
    console.say("error: " + message);
    return status;
  };
  try {
    return dispatch(argc, argv, console);
  } catch (const Inaccurate& error) {
    return failed(Status::Inaccurate, error.what());
  } catch (const InternalError& error) {
    return failed(Status::InternalError, error.what());
  } catch (const DeviceError& error) {
    return failed(Status::DeviceFailed, error.what());
  } catch (const Error& error) {
    return failed(Status::BadInput, error.what());
  } catch (const std::bad_alloc&) {
    return failed(Status::DeviceFailed, "out of memory; try smaller shapes");
  } catch (const std::exception& error) {
    return failed(Status::InternalError, std::string("a fault in Plumb: ") + error.what());
  }
}

}  // namespace
}  // namespace plumb::cli

int main(int argc, char** argv) {
  // A file size limit then fails the write, which reports it, instead of killing the process.
  std::signal(SIGXFSZ, SIG_IGN);
  return static_cast<int>(plumb::cli::run_program(argc, argv));
}
