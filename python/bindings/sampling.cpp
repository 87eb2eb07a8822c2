#include "plumb/sampling.h"

#include "interrupts.h"

namespace plumb::python {

void bind_sampling(nb::module_& module) {
  // Whatever waits for the check's thread must not hold the GIL, which that thread takes to log.
  nb::class_<SamplingCheck>(module, "SamplingCheck")
      .def("__init__",
           [](SamplingCheck* self, const Engine& engine, double rate, double budget,
              nb::handle request, const std::string& folder, int max_saved) {
             const CheckOptions check = check_options_of(request);
             new (self) SamplingCheck(engine, {rate, budget, check.limits, check.output_limits,
                                               folder, max_saved, check.reference_model});
           })
      .def("metrics", [](const SamplingCheck& check) { return render(check.metrics()); })
      .def("wait", [](const SamplingCheck& check) { run_cancellable([&] { check.wait(); }); })
      .def("stop", &SamplingCheck::stop, WithoutGil());
}

}  // namespace plumb::python
