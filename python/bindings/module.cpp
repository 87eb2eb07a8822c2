#include "bindings.h"
#include "plumb/error.h"
#include "plumb/self_test.h"
#include "watch.h"

namespace plumb::python {
namespace {

template <class E>
bool is(const Error& error) {
  return dynamic_cast<const E*>(&error) != nullptr;
}

const char* class_name(const Error& error) {
  if (is<UsageError>(error)) return "UsageError";
  if (is<FileError>(error)) return "FileError";
  if (is<UnsupportedError>(error)) return "UnsupportedError";
  if (is<ModelError>(error)) return "ModelError";
  if (is<InputError>(error)) return "InputError";
  if (is<DeviceError>(error)) return "DeviceError";
  if (is<Cancelled>(error)) return "Cancelled";
  return is<InternalError>(error) ? "InternalError" : "Error";
}

Rendered doctor_with_self_test(nb::handle options, nb::handle monitor) {
  const BuildOptions settings = build_options_of(options);
  return Watch(monitor).run([&](const Monitor& watching) {
    std::vector<Finding> findings = survey();
    for (Finding& finding : self_test(settings, watching)) findings.push_back(std::move(finding));
    return render(findings);
  });
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("plumb.errors").attr(class_name(error));
    PyErr_SetString(type.ptr(), for_terminal(error.what()).c_str());
  }
}

}  // namespace
}  // namespace plumb::python

NB_MODULE(_core, module) {
  using namespace plumb::python;
  // Engines that a script still holds at exit are no leak worth a warning.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.def("version", &plumb::version);
  module.def("gpu_count", &plumb::gpu_count, WithoutGil());
  module.def("doctor", [] { return render(plumb::survey()); }, WithoutGil());
  module.def("doctor_with_self_test", &doctor_with_self_test);
  bind_interrupts(module);
  bind_engine(module);
  bind_context(module);
  bind_network(module);
  bind_edits(module);
  bind_addresses(module);
  bind_calibration_caches(module);
  bind_accuracy(module);
  bind_metrics(module);
  bind_quantize(module);
  bind_sampling(module);
}
