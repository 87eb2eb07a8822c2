#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "gil.h"
#include "plumb/accuracy.h"
#include "plumb/engine.h"
#include "plumb/report.h"

// plumb._core is private and bare. The Python package checks arguments, and documents them.
namespace plumb::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<ReleasedGil>;

void bind_interrupts(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_context(nb::module_& module);
void bind_network(nb::module_& module);
void bind_edits(nb::module_& module);
void bind_addresses(nb::module_& module);
void bind_calibration_caches(nb::module_& module);
void bind_accuracy(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_sampling(nb::module_& module);
void bind_metrics(nb::module_& module);

/// A result as JSON and as text, which plumb.results makes an object of.
using Rendered = std::pair<std::string, std::string>;

template <class... Result>
Rendered render(const Result&... result) {
  return {to_json(result...), for_terminal(to_text(result...))};
}

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

/// Throws UsageError.
DType dtype_named(std::string_view name);

/// What plumb.model.tensor_infos takes.
nb::list describe(const std::vector<TensorInfo>& tensors);
/// The keywords of plumb.BuildOptions.
nb::dict describe(const BuildOptions& options);
/// From plumb.BuildOptions.
BuildOptions build_options_of(nb::handle options);
/// From plumb.accuracy._Request.
CheckOptions check_options_of(nb::handle request);

}  // namespace plumb::python
