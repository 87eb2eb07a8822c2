#include "plumb/bench.h"

#include "cli/commands.h"
#include "cli/target.h"
#include "plumb/report.h"

namespace plumb::cli {
namespace {

class Bench final : public Command {
 public:
  Description describe() override {
    Description description{
        .name = "bench",
        .summary = "Measure warm latency and throughput",
        .options = {{"--warm-up", &options_.warm_up_ms, "MS", "Run for this long before measuring"},
                    {"--duration", &options_.duration_s, "SECONDS",
                     "Measure for at least this long"},
                    {"--iterations", &options_.iterations, "N", "Measure at least this many calls"},
                    {"--streams", &options_.streams, "N", "Contexts running side by side"},
                    {"--transfers", &options_.transfers, "", "Include copies from and to the host"},
                    {"--profile", &options_.profile, "", "Also time each kernel"},
                    {"--generate", &options_.generate, "N",
                     "Time N more tokens after the inputs, with --state, by the wall clock"},
                    {"--random-shapes", &options_.random_shapes, "N",
                     "Time N calls of random shapes in the profile, by the wall clock"}},
        .examples = {
            "plumb bench model.plumb --shapes x:32x3x224x224",
            "plumb bench model.onnx --precision fp16 --profile",
            "plumb bench decoder.onnx --state auto --shapes input_ids:1x32 --generate 256"}};
    description.add(target_.options(&inputs_));
    description.add(target_.search_options());
    description.add(inputs_.options());
    return description;
  }

  Status run(Console& console) override {
    const Engine engine = target_.open(console, inputs_);
    // Sampling runs the engine, and random shapes are to meet it as it was loaded.
    const Tensors inputs =
        options_.random_shapes > 0 ? Tensors() : inputs_.read_or_sample(engine).front();
    console.report(bench(engine, inputs, options_, console.monitor()));
    return Status::Success;
  }

 private:
  Target target_;
  InputFlags inputs_;
  BenchOptions options_;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<Bench>(); }

}  // namespace plumb::cli
