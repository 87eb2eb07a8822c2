#include "runtime/context/overflow_report.h"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"

namespace plumb::runtime {
namespace {

/// A longer cure is more than anyone would copy.
constexpr size_t kMostFlagsShown = 8;

std::string how_to_build(const Globs& cure) {
  if (cure.size() > kMostFlagsShown) return "build with --inputs FILE, a file of such inputs";
  return "build with " + flags_for_fp32(cure);
}

std::string advice(const EngineState& engine, const Variant& variant, const WatchedSteps& curable) {
  if (curable.empty()) {
    return "the model itself declares that tensor as fp16, so only an export with a wider type can "
           "cure it";
  }
  return "to keep that part in fp32, " +
         how_to_build(widen(*engine.model().source(), variant, curable, {}, 0));
}

bool has_new_infinity(const Tensor& given, const Tensor& halves) {
  const std::span bits(static_cast<const uint16_t*>(halves.data()), halves.count());
  const auto is_infinite = [](uint16_t half) { return (half & 0x7FFF) == 0x7C00; };
  const int64_t after = std::ranges::count_if(bits, is_infinite);
  if (after == 0) return false;
  const Tensor exact = given.to(DType::F64);
  return after >
         std::ranges::count_if(exact.values<double>(), [](double x) { return std::isinf(x); });
}

}  // namespace

void report_recovery(EngineState& engine, const Variant& variant, const WatchedStep& first,
                     const Globs& cure) {
  if (!engine.is_first_warning("recovered")) return;
  log(engine.monitor(), LogLevel::Warning,
      "an overflow of fp16 (a value beyond 65504) in {} was recovered from: the call ran again "
      "with that part in fp32. Every such call will; to make the cure permanent, {}",
      describe_overflow(*engine.model().source(), variant, first), how_to_build(cure));
}

void report_overflow(EngineState& engine, OverflowPolicy policy, CallKind call,
                     const Variant& variant, const WatchedSteps& overflowed) {
  WatchedSteps curable = overflowed;
  std::erase_if(curable, [&](const WatchedStep* watched) {
    return call == CallKind::Widened || watched->curable.empty();
  });
  const WatchedStep& first = *(curable.empty() ? overflowed : curable).front();
  const bool throws = policy == OverflowPolicy::Error;
  // The flags of queued calls are read while they run, so one overflow may show at many steps.
  const std::string subject =
      call == CallKind::Queued && !curable.empty() ? "a queued call" : first.step->name;
  if (!throws && !engine.is_first_warning("overflowed: " + subject)) return;

  const std::string message = fmt::format(
      "an overflow of fp16 (a value beyond 65504) in {} may have spoilt the results of "
      "{} call; {}",
      describe_overflow(*engine.model().source(), variant, first),
      call == CallKind::Queued ? "a queued" : "this", advice(engine, variant, curable));
  if (throws) fail<InputError>("{}", message);
  log(engine.monitor(), LogLevel::Warning, "{}", message);
  // A program that gave no Monitor must still learn that it has wrong results.
  if (!engine.monitor().log && !curable.empty())
    fmt::print(stderr, "plumb: warning: {}\n", printable(message));
}

void report_input_overflow(EngineState& engine, OverflowPolicy policy, const std::string& name,
                           const Tensor& given, const Tensor& converted) {
  if (policy == OverflowPolicy::Off || converted.dtype() != DType::F16 ||
      given.dtype() == DType::F16 || !has_new_infinity(given, converted))
    return;
  const std::string message = fmt::format(
      "input '{}' has values beyond 65504, which overflow the fp16 that the model takes; scale "
      "them, or export the model with a wider input",
      name);
  if (policy == OverflowPolicy::Error) fail<InputError>("{}", message);
  if (engine.is_first_warning(message)) log(engine.monitor(), LogLevel::Warning, "{}", message);
}

}  // namespace plumb::runtime
