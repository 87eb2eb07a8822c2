#include <algorithm>
#include <atomic>
#include <functional>
#include <unordered_map>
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
      : engine_(engine), gpu_(gpu_of(engine)), context_(engine.create_context()) {
    const std::vector<StatePair>& pairs = engine.state_pairs();
    for (const TensorInfo& input : engine.inputs()) {
      if (std::ranges::count(pairs, input.name, &StatePair::input) == 0)
        required_.push_back(nb::cast(input.name));
    }
    for (const TensorInfo& info : engine_.outputs()) {
      const auto pair = std::ranges::find(pairs, info.name, &StatePair::output);
      outputs_.push_back({&info, pair == pairs.end() ? nb::object() : nb::cast(pair->input)});
    }
  }

  /// Returns work(context), without the GIL. Two threads at once get an error, not a crash.
  template <class Work>
  auto use(Work work) {
    const auto claimed = claim();
    const ReleasedGil release;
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

  /// Uses the array in place where it can, and copies it to the device otherwise. Returns the one
  /// that it replaces.
  Array bind_input(const std::string& name, nb::handle object) {
    Array array = import_array(object, name);
    const DeviceTensor view = view_of(array);
    if (on_host(array) && (gpu_ >= 0 || type_of(engine_.inputs(), name) != view.dtype)) {
      const Tensor tensor = tensor_of(array, name);
      use([&](Context& context) { context.set_input(name, tensor); });
    } else {
      check_device(array, name);
      const auto claimed = claim();
      context_.bind_input(name, view);
    }
    return std::exchange(inputs_[name], std::move(array));
  }

  void forget_input(const std::string& name) { inputs_.erase(name); }

  void bind_output(const std::string& name, nb::handle object) {
    bind_output_array(output_named(name), object);
  }

  /// The first half of a run on a framework's arrays. Returns the outputs' shapes, with None for
  /// state that stays in the context.
  nb::list begin(const nb::dict& arrays, uintptr_t stream) {
    retired_.clear();
    use([&](Context& context) {
      context.set_stream(pointer(stream));
      context.use_default_inputs();
    });
    for (const auto& [name, array] : arrays) retire(bind_input(nb::cast<std::string>(name), array));
    // An input of the call before must not stand in for a missing one.
    for (const nb::object& name : required_) {
      if (!arrays.contains(name))
        throw InputError("input '" + nb::cast<std::string>(name) + "' is missing");
    }
    for (Output& output : outputs_)
      output.is_returned = !output.state_input.is_valid() || arrays.contains(output.state_input);
    use([&](Context& context) {
      for (Output& output : outputs_) {
        if (output.is_returned) output.shape = context.output_shape(output.info->name);
      }
    });
    nb::list shapes;
    for (const Output& output : outputs_)
      shapes.append(output.is_returned ? nb::object(to_tuple(output.shape)) : nb::none());
    return shapes;
  }

  /// The second half: an array for each output, or None to leave it in the context's memory.
  void finish(const nb::list& arrays, bool wait) {
    outputs_lent_ = true;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      Output& output = outputs_[i];
      if (const nb::object array = arrays[i]; !array.is_none()) {
        retire(bind_output_array(output, array));
      } else if (output.is_bound) {
        bind_output_memory(output, nullptr, 0);
      }
    }
    use_to_run(std::mem_fn(wait || gpu_ < 0 ? &Context::execute : &Context::enqueue));
    retired_.clear();
  }

  /// The results of a run are the caller's: nothing that follows may write to them.
  BoundContext& return_lent_outputs() {
    if (std::exchange(outputs_lent_, false)) {
      for (Output& output : outputs_) bind_output_memory(output, nullptr, 0);
    }
    return *this;
  }

  void bind_output_address(const std::string& name, uintptr_t address, size_t capacity) {
    bind_output_memory(output_named(name), pointer(address), capacity);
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

  struct Output {
    const TensorInfo* info = nullptr;
    nb::object state_input;  ///< Its name; null if the output is not state.
    Array array;
    bool is_bound = false;
    // Of the call that has begun.
    bool is_returned = false;
    Shape shape;
  };

  Output& output_named(const std::string& name) {
    const auto found = std::ranges::find(outputs_, name,
                                         [](const Output& one) -> auto& { return one.info->name; });
    // The context's error lists the names that there are.
    if (found == outputs_.end()) use([&](Context& context) { context.bind_output(name, {}, 0); });
    return outputs_.at(found - outputs_.begin());
  }

  /// These return the array that was bound before.
  Array bind_output_memory(Output& output, void* data, size_t capacity, Array owner = {}) {
    const auto claimed = claim();
    context_.bind_output(output.info->name, data, capacity);
    output.is_bound = data != nullptr;
    return std::exchange(output.array, std::move(owner));
  }

  Array bind_output_array(Output& output, nb::handle object) {
    const TensorInfo& info = *output.info;
    Array array = import_array(object, info.name);
    check_device(array, info.name);
    if (const DType dtype = dtype_of(array); dtype != info.dtype) {
      throw InputError("the array for '" + info.name + "' holds " + std::string(to_string(dtype)) +
                       ", but the output is " + std::string(to_string(info.dtype)));
    }
    void* data = const_cast<void*>(array.data());
    const size_t bytes = array.nbytes();
    return bind_output_memory(output, data, bytes, std::move(array));
  }

  void retire(Array array) {
    if (array.is_valid() && array.nbytes() <= kMostRetiredBytes)
      retired_.push_back(std::move(array));
  }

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
  std::vector<nb::object> required_;  ///< The names of the inputs that are not state.
  // Declared before the context, which waits for its work as it is destroyed.
  std::unordered_map<std::string, Array> inputs_;
  std::vector<Output> outputs_;
  /// The small arrays of the call before, which are freed once this one is under way.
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
