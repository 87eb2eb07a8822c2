#include <algorithm>
#include <atomic>
#include <functional>
#include <utility>

#include "arrays.h"
#include "interrupts.h"
#include "plumb/error.h"

namespace plumb::python {
namespace {

constexpr size_t kMostRetiredBytes = size_t{2} << 20;

void* pointer(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

int gpu_of(const Engine& engine) {
  const std::string& device = engine.options().device;
  return device.starts_with("cuda:") ? std::stoi(device.substr(5)) : -1;
}

/// A Context that keeps the arrays bound to it alive.
class BoundContext {
 public:
  explicit BoundContext(const Engine& engine)
      : engine_(engine), gpu_(gpu_of(engine)), context_(engine.create_context()) {}

  /// Returns work(context), without the GIL. Two threads at once get an error, not a crash.
  template <class Work>
  auto use(Work work) {
    const auto claimed = claim();
    const nb::gil_scoped_release release;
    return work(context_);
  }

  /// As use(), for work that runs the model and so may have to be cancelled.
  template <class Work>
  auto use_to_run(Work work) {
    const auto claimed = claim();
    return run_cancellable([&] { return work(context_); });
  }

  nb::dict run(const nb::dict& arrays) {
    const Tensors inputs = tensors_of(arrays);
    return_lent_outputs();
    return to_numpy(use_to_run([&](Context& context) { return context.run(inputs); }));
  }

  /// Uses the array in place where it can, and copies it to the device otherwise.
  void bind_input(const std::string& name, nb::handle object, bool is_beginning = false) {
    Array array = import_array(object, name);
    const DeviceTensor view = view_of(array);
    if (on_host(array) && (gpu_ >= 0 || type_of(engine_.inputs(), name) != view.dtype)) {
      const Tensor tensor = tensor_of(array, name);
      use([&](Context& context) { context.set_input(name, tensor); });
    } else {
      check_device(array, name);
      use([&](Context& context) { context.bind_input(name, view); });
    }
    std::swap(inputs_[name], array);
    if (is_beginning && array.is_valid() && array.nbytes() <= kMostRetiredBytes)
      retired_.push_back(std::move(array));
  }

  void forget_input(const std::string& name) { inputs_.erase(name); }

  void bind_output(const std::string& name, nb::handle object) {
    Array array = import_array(object, name);
    check_device(array, name);
    const DeviceTensor view = view_of(array);
    if (const auto dtype = type_of(engine_.outputs(), name); dtype && dtype != view.dtype) {
      throw InputError("the array for '" + name + "' holds " + std::string(to_string(view.dtype)) +
                       ", but the output is " + std::string(to_string(*dtype)));
    }
    use([&](Context& context) { context.bind_output(name, view.data, array.nbytes()); });
    outputs_[name] = std::move(array);
  }

  /// The first half of a run on a framework's arrays. Returns the outputs' shapes.
  nb::list begin(const nb::dict& arrays, uintptr_t stream) {
    retired_.clear();
    use([&](Context& context) {
      context.set_stream(pointer(stream));
      context.use_default_inputs();
    });
    for (const auto& [name, array] : arrays) bind_input(nb::cast<std::string>(name), array, true);
    // An input of the call before must not stand in for a missing one.
    for (const TensorInfo& input : engine_.inputs()) {
      if (!arrays.contains(input.name) &&
          !std::ranges::count(engine_.state_pairs(), input.name, &StatePair::input))
        throw InputError("input '" + input.name + "' is missing");
    }
    nb::list shapes;
    for (const TensorInfo& output : engine_.outputs()) {
      const auto pair = std::ranges::find(engine_.state_pairs(), output.name, &StatePair::output);
      const bool stays = pair != engine_.state_pairs().end() && !arrays.contains(pair->input);
      shapes.append(stays ? nb::none() : nb::object(output_shape(output.name)));
    }
    return shapes;
  }

  /// The second half: an array for each output, or None to leave it in the context's memory.
  void finish(const nb::list& arrays, bool wait) {
    outputs_lent_ = true;
    for (size_t i = 0; i < engine_.outputs().size(); ++i) {
      const std::string& name = engine_.outputs()[i].name;
      if (arrays[i].is_none()) {
        bind_output_address(name, 0, 0);
      } else {
        bind_output(name, arrays[i]);
      }
    }
    use_to_run(std::mem_fn(wait || gpu_ < 0 ? &Context::execute : &Context::enqueue));
    retired_.clear();
  }

  /// The results of a run are the caller's: nothing that follows may write to them.
  BoundContext& return_lent_outputs() {
    if (std::exchange(outputs_lent_, false)) {
      for (const TensorInfo& output : engine_.outputs()) bind_output_address(output.name, 0, 0);
    }
    return *this;
  }

  void bind_output_address(const std::string& name, uintptr_t address, size_t capacity) {
    use([&](Context& context) { context.bind_output(name, pointer(address), capacity); });
    outputs_.erase(name);
  }

  nb::tuple output_shape(const std::string& name) {
    return to_tuple(use([&](Context& context) { return context.output_shape(name); }));
  }

  nb::object view(const std::string& name) {
    const DeviceTensor tensor = use([&](Context& context) { return context.output(name); });
    return export_view(tensor, gpu_, nb::find(*this));
  }

 private:
  using Claim = std::unique_ptr<std::atomic_flag, void (*)(std::atomic_flag*)>;

  Claim claim() {
    if (busy_.test_and_set()) {
      throw UsageError("another thread is using this context; create one for each thread");
    }
    return {&busy_, [](std::atomic_flag* flag) { flag->clear(); }};
  }

  static std::optional<DType> type_of(const std::vector<TensorInfo>& tensors,
                                      const std::string& name) {
    for (const TensorInfo& info : tensors) {
      if (info.name == name) return info.dtype;
    }
    return std::nullopt;
  }

  void check_device(const Array& array, const std::string& name) const {
    const int gpu = on_host(array) ? -1 : array.device_id();
    if (gpu == gpu_) return;
    throw InputError("the array for '" + name + "' is on " +
                     (gpu < 0 ? "the CPU" : "cuda:" + std::to_string(gpu)) +
                     ", but the engine runs on " + engine_.options().device);
  }

  Engine engine_;
  int gpu_;
  // Declared before the context, which waits for its work as it is destroyed.
  std::map<std::string, Array> inputs_;
  std::map<std::string, Array> outputs_;
  /// The small inputs of the call before, which are freed once this one is under way.
  std::vector<Array> retired_;
  Context context_;
  bool outputs_lent_ = false;
  std::atomic_flag busy_;
};

using Name = const std::string&;

void bind_input_address(BoundContext& self, Name name, uintptr_t address, std::string_view type,
                        const Shape& shape) {
  const DType dtype = dtype_named(type);
  self.use([&](Context& context) { context.bind_input(name, {pointer(address), dtype, shape}); });
}

void set_state(BoundContext& self, const nb::dict& arrays) {
  const Tensors tensors = tensors_of(arrays);
  self.use([&](Context& context) {
    for (const auto& [name, tensor] : tensors) context.set_state(name, tensor);
  });
}

nb::tuple tap_statistics(BoundContext& self, Name name) {
  const auto s = self.use([&](Context& context) { return context.tap_statistics(name); });
  return nb::make_tuple(s.count, s.nan_count, s.inf_count, s.min, s.max, s.mean, s.rms);
}

}  // namespace

void bind_context(nb::module_& module) {
  using Self = BoundContext;
  nb::class_<Self>(module, "Context")
      .def(nb::init<const Engine&>())
      .def("run", &Self::run)
      .def("begin", &Self::begin)
      .def("finish", &Self::finish)
      .def("view", &Self::view)
      .def("output_shape", &Self::output_shape)
      .def("bind_input",
           [](Self& self, Name name, nb::handle array) { self.bind_input(name, array); })
      .def("forget_input", &Self::forget_input)
      .def("bind_input_address", &bind_input_address)
      .def("bind_output",
           [](Self& self, Name name, nb::handle array) {
             self.return_lent_outputs().bind_output(name, array);
           })
      .def("bind_output_address",
           [](Self& self, Name name, uintptr_t address, size_t capacity) {
             self.return_lent_outputs().bind_output_address(name, address, capacity);
           })
      .def("set_stream",
           [](Self& self, uintptr_t stream) {
             self.use([&](Context& context) { context.set_stream(pointer(stream)); });
           })
      .def("use_default_inputs",
           [](Self& self) { self.use(std::mem_fn(&Context::use_default_inputs)); })
      .def("reset_state", [](Self& self) { self.use(std::mem_fn(&Context::reset_state)); })
      .def("read_state",
           [](Self& self, Name name) {
             return to_numpy(self.use([&](Context& context) { return context.read_state(name); }));
           })
      .def("set_state", &set_state)
      .def("reorder_state",
           [](Self& self, const std::vector<int64_t>& rows, int axis) {
             self.use([&](Context& context) { context.reorder_state(rows, axis); });
           })
      .def("set_seed",
           [](Self& self, uint64_t seed) {
             self.use([&](Context& context) { context.set_seed(seed); });
           })
      .def(
          "enqueue",
          [](Self& self) { self.return_lent_outputs().use_to_run(std::mem_fn(&Context::enqueue)); })
      .def(
          "execute",
          [](Self& self) { self.return_lent_outputs().use_to_run(std::mem_fn(&Context::execute)); })
      .def("overflow_counts",
           [](Self& self) {
             const OverflowCounts counts = self.use(std::mem_fn(&Context::overflow_counts));
             return nb::make_tuple(counts.detected, counts.recovered);
           })
      .def("synchronize", [](Self& self) { self.use(std::mem_fn(&Context::synchronize)); })
      .def("fetch",
           [](Self& self, Name name) {
             return to_numpy(self.use([&](Context& context) { return context.fetch(name); }));
           })
      .def("tap",
           [](Self& self, Name name, bool statistics_only) {
             return to_string(
                 self.use([&](Context& context) { return context.tap(name, statistics_only); }));
           })
      .def("clear_taps", [](Self& self) { self.use(std::mem_fn(&Context::clear_taps)); })
      .def("tap_statistics", &tap_statistics);
}

}  // namespace plumb::python
