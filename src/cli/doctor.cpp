#include "plumb/doctor.h"

#include <algorithm>

#include "cli/commands.h"
#include "plumb/report.h"
#include "plumb/self_test.h"

namespace plumb::cli {
namespace {

class Doctor final : public Command {
 public:
  Description describe() override {
    return {.name = "doctor",
            .summary = "Show the devices and libraries that Plumb finds on this machine",
            .options = {{"--self-test", &self_test_, "",
                         "Also build small models, and check them against the reference"},
                        {"--device", &options_.device, "DEVICE", "What to test: cuda:N or cpu"}},
            .examples = {"plumb doctor", "plumb doctor --self-test"}};
  }

  Status run(Console& console) override {
    std::vector<Finding> findings = survey();
    std::vector<Finding> tests;
    if (self_test_) tests = self_test(options_, console.monitor());
    findings.insert(findings.end(), tests.begin(), tests.end());
    console.report(findings);
    return std::ranges::all_of(tests, &Finding::ok) ? Status::Success : Status::Inaccurate;
  }

 private:
  bool self_test_ = false;
  BuildOptions options_;
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<Doctor>(); }

}  // namespace plumb::cli
