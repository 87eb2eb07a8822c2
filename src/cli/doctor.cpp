#include "plumb/doctor.h"

#include "cli/commands.h"
#include "plumb/report.h"

namespace plumb::cli {
namespace {

class Doctor final : public Command {
 public:
  Description describe() override {
    return {.name = "doctor",
            .summary = "Show the devices and libraries that Plumb finds on this machine",
            .examples = {"plumb doctor"}};
  }

  Status run(Console& console) override {
    console.report(survey());
    return Status::Success;
  }
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace plumb::cli
