#include "cli/commands.h"

namespace plumb::cli {

std::vector<std::unique_ptr<Command>> all_commands() {
  std::vector<std::unique_ptr<Command>> commands;
  commands.push_back(build_command());
  commands.push_back(run_command());
  commands.push_back(bench_command());
  commands.push_back(inspect_command());
  commands.push_back(check_command());
  commands.push_back(explain_command());
  commands.push_back(reduce_command());
  commands.push_back(trtexec_command());
  commands.push_back(doctor_command());
  return commands;
}

}  // namespace plumb::cli
