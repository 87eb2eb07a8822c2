#include <algorithm>
#include <cmath>

#include "c_api/handles.h"
#include "core/text.h"
#include "plumb/io.h"

struct PlumbReport {
  PlumbVerdict verdict;
  double error;
  std::string text;
  std::string json;
};

struct PlumbSamplingCheck {
  plumb::SamplingCheck check;
};

namespace plumb::c_api {
namespace {

Tensors named_inputs(const TensorList& declared, const PlumbTensor* inputs, size_t count) {
  Tensors named;
  for (size_t k = 0; k < count; ++k) {
    const std::string& name = declared.at(k).name;
    if (given(inputs, "inputs")[k].dtype != 0) named[name] = host_tensor_from(&inputs[k]);
  }
  return named;
}

PlumbVerdict verdict_code(CheckVerdict verdict) {
  if (verdict == CheckVerdict::Passed) return PLUMB_PASSED;
  return verdict == CheckVerdict::Failed ? PLUMB_FAILED : PLUMB_INCONCLUSIVE;
}

PlumbReport report_of(const CheckResult& result) {
  double error = 0;
  for (const CheckedCase& checked : result.cases) error = std::max(error, checked.error);
  return {verdict_code(result.verdict), error, printable(to_text(result)), to_json(result)};
}

}  // namespace
}  // namespace plumb::c_api

using namespace plumb::c_api;

PlumbStatus plumb_check(const PlumbEngine* engine, const PlumbTensor* inputs, size_t count,
                        const PlumbOptions* options, PlumbReport** report) {
  return create(report, [&] {
    const DescribedEngine& subject = described(engine);
    const PlumbOptions& settings = or_defaults(options);
    const Cancellation cancellation(settings.deadline, settings.monitor.cancelled);
    plumb::CheckOptions check = settings.check;
    if (count > 0) {
      check.inputs = {named_inputs(subject.inputs, inputs, count)};
    } else if (!settings.input_files.empty()) {
      check.inputs = plumb::read_inputs(settings.input_files, subject.engine.model(), check.shapes);
    }
    return report_of(plumb::check(subject.engine, check, settings.monitor));
  });
}

PlumbVerdict plumb_report_verdict(const PlumbReport* report) {
  return report ? report->verdict : PLUMB_INCONCLUSIVE;
}

double plumb_report_error(const PlumbReport* report) { return report ? report->error : NAN; }

const char* plumb_report_text(const PlumbReport* report) {
  return report ? report->text.c_str() : "";
}

const char* plumb_report_json(const PlumbReport* report) {
  return report ? report->json.c_str() : "";
}

void plumb_report_destroy(PlumbReport* report) { delete report; }

// ---- Sampling

PlumbStatus plumb_sampling_check_create(const PlumbEngine* engine, const PlumbOptions* options,
                                        PlumbSamplingCheck** check) {
  return create(check, [&] {
    const PlumbOptions& settings = or_defaults(options);
    plumb::SamplingOptions sampling = settings.sampling;
    sampling.limits = settings.check.limits;
    sampling.output_limits = settings.check.output_limits;
    sampling.reference_model = settings.check.reference_model;
    return PlumbSamplingCheck{plumb::SamplingCheck(described(engine).engine, sampling)};
  });
}

PlumbStatus plumb_sampling_check_metrics(const PlumbSamplingCheck* check,
                                         PlumbSamplingMetrics* metrics) {
  return guarded([&] {
    const plumb::SamplingMetrics m = given(check, "check")->check.metrics();
    *given(metrics, "metrics") = {.calls = m.calls,
                                  .skipped = m.skipped,
                                  .checked = m.checked,
                                  .failed = m.failed,
                                  .inconclusive = m.inconclusive,
                                  .aborted = m.aborted,
                                  .overflows = m.overflows.detected,
                                  .overflows_recovered = m.overflows.recovered,
                                  .last_error = m.last_error,
                                  .worst_error = m.worst_error,
                                  .seconds = m.seconds};
  });
}

PlumbStatus plumb_sampling_check_wait(const PlumbSamplingCheck* check) {
  return guarded([&] { given(check, "check")->check.wait(); });
}

void plumb_sampling_check_destroy(PlumbSamplingCheck* check) { delete check; }
