#pragma once

#include "cli/command.h"

namespace plumb::cli {

std::unique_ptr<Command> build_command();
std::unique_ptr<Command> run_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> inspect_command();
std::unique_ptr<Command> trtexec_command();
std::unique_ptr<Command> check_command();
std::unique_ptr<Command> explain_command();
std::unique_ptr<Command> reduce_command();
std::unique_ptr<Command> doctor_command();

}  // namespace plumb::cli
