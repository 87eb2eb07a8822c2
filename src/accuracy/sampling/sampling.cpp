#include "plumb/sampling.h"

#include "accuracy/sampling/sampler.h"
#include "core/fail.h"
#include "report/json.h"
#include "runtime/engine/engine_state.h"

namespace plumb {

SamplingCheck::SamplingCheck(const Engine& engine, const SamplingOptions& options)
    : sampler_(std::make_shared<accuracy::Sampler>(engine, options)) {
  if (!engine.state()->observer().replace(nullptr, sampler_))
    fail<UsageError>("the engine has a sampling check already; stop that one first");
}

SamplingCheck::~SamplingCheck() { stop(); }

SamplingMetrics SamplingCheck::metrics() const { return sampler_->metrics(); }

void SamplingCheck::wait() const { sampler_->wait(); }

void SamplingCheck::stop() { sampler_->stop(); }

std::string to_text(const SamplingMetrics& m) {
  std::string text = fmt::format(
      "Checked {} of {} calls in {:.3g} s: {} failed, {} inconclusive. Skipped {}, aborted {}.\n"
      "Error: {:.2e} at worst, {:.2e} lately. Overflows: {}, of which {} recovered.\n",
      m.checked, m.calls, m.seconds, m.failed, m.inconclusive, m.skipped, m.aborted, m.worst_error,
      m.last_error, m.overflows.detected, m.overflows.recovered);
  if (!m.last_failure.empty()) text += fmt::format("Last failure: {}\n", m.last_failure);
  return text;
}

std::string to_json(const SamplingMetrics& m) {
  using report::Json;
  return Json(Json::Object{{"calls", m.calls},
                           {"skipped", m.skipped},
                           {"checked", m.checked},
                           {"failed", m.failed},
                           {"inconclusive", m.inconclusive},
                           {"aborted", m.aborted},
                           {"overflows", m.overflows.detected},
                           {"overflows_recovered", m.overflows.recovered},
                           {"last_error", m.last_error},
                           {"worst_error", m.worst_error},
                           {"seconds", m.seconds},
                           {"last_failure", m.last_failure},
                           {"saved", m.saved}})
      .dump();
}

}  // namespace plumb
