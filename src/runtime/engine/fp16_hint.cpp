#include "runtime/engine/fp16_hint.h"

#include <algorithm>

#include "core/log.h"
#include "plan/step_facts.h"

namespace plumb::runtime {
namespace {

/// The time of a plan whose steps each reach a share of the device's peak rates.
double estimated_seconds(const Variant& variant, const backend::Device& device, bool in_fp16) {
  constexpr double kLaunchSeconds = 3e-6;
  constexpr double kShareOfPeak = 0.6;
  const Bindings& sizes = variant.signature.typical;
  double seconds = 0;
  for (const auto& [segment, compiled] : variant.segments) {
    for (const plan::Step& step : segment->steps) {
      const bool narrows = in_fp16 && step.precision == DType::F32;
      const auto [flops, bytes] = device.ceilings(narrows ? DType::F16 : step.precision);
      const double moving = plan::count_bytes(step, *compiled.buffers, sizes) / (narrows ? 2 : 1);
      const double busy = std::max(flops > 0 ? plan::count_flops(step, sizes) / flops : 0,
                                   bytes > 0 ? moving / bytes : 0);
      seconds += kLaunchSeconds + busy / kShareOfPeak;
    }
  }
  return seconds;
}

}  // namespace

void hint_at_fp16(const EngineState& engine, const Monitor& monitor) {
  constexpr double kLeastGain = 1.5;
  if (engine.options().precision != Precision::Declared || !engine.primary() ||
      engine.device().ceilings(DType::F16).flops == 0)
    return;
  const double gain = estimated_seconds(*engine.primary(), engine.device(), false) /
                      estimated_seconds(*engine.primary(), engine.device(), true);
  if (gain >= kLeastGain)
    log(monitor, LogLevel::Note,
        "this model runs in fp32; --precision fp16 is estimated to be {:.1f} times as fast, and "
        "'plumb check MODEL --precision fp16' shows what it does to the results",
        gain);
}

}  // namespace plumb::runtime
