#include "backend/codegen/emulator.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>
#include <deque>
#include <utility>

#include "backend/codegen/threads.h"
#include "backend/cuda/embedded.h"
#include "core/fail.h"

namespace plumb::backend::cuda::testing {
namespace {

/// Memory that ends at an unmapped page, give or take its alignment, and starts as NaNs.
class Fenced {
 public:
  explicit Fenced(size_t bytes, size_t alignment = 16) {
    const auto page = static_cast<size_t>(getpagesize());
    const size_t padded = (bytes + alignment - 1) / alignment * alignment;
    usable_ = (padded + page - 1) / page * page;
    mapped_ = usable_ + 2 * page;
    base_ =
        static_cast<char*>(mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    start_ = base_ + page;
    allow(true);
    std::memset(start_, 0xff, usable_);
    data_ = start_ + usable_ - padded;
    bytes_ = bytes;
  }
  explicit Fenced(const Tensor& values) : Fenced(values.byte_count()) {
    if (bytes_ > 0) std::memcpy(data_, values.data(), bytes_);
  }
  Fenced(const Fenced&) = delete;
  ~Fenced() { munmap(base_, mapped_); }

  char* data() const { return data_; }
  void allow(bool allowed) const {
    mprotect(start_, usable_, allowed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
  bool margins_are_intact() const {
    const auto intact = [](char c) { return c == '\xff'; };
    return std::all_of(start_, data_, intact) &&
           std::all_of(data_ + bytes_, start_ + usable_, intact);
  }

 private:
  char *base_, *start_, *data_;
  size_t mapped_, usable_, bytes_;
};

/// Puts each header's text in the place of its #include, unless it is in `seen`. The shim has
/// its own for those that hold PTX.
std::string expanded(std::string_view text, std::vector<std::string>& seen) {
  constexpr std::string_view kInclude = "#include \"";
  std::string result;
  for (size_t at; (at = text.find(kInclude)) != std::string_view::npos;) {
    const size_t end = text.find('"', at + kInclude.size());
    const std::string path(text.substr(at + kInclude.size(), end - at - kInclude.size()));
    result += text.substr(0, at);
    if (!std::ranges::count(seen, path)) {
      seen.push_back(path);
      result += path == "mma/ptx.cuh"              ? "#include <warp.h>\n"
                : path == "matrix/warp_matrix.cuh" ? "#include <warp_matrix.h>\n"
                                                   : expanded(embedded(path), seen);
    }
    text.remove_prefix(end + 1);
  }
  return result += text;
}

std::string translation_unit(const std::vector<const Source*>& sources) {
  std::vector<std::string> common{"codegen/hardware.cuh"};
  std::string unit =
      "#include \"hardware.h\"\n" + expanded("#include \"codegen/reduce.cuh\"\n", common);
  for (size_t n = 0; n < sources.size(); ++n) {
    std::vector<std::string> seen = common;
    std::string text = expanded(sources[n]->text, seen);
    text.erase(text.find("extern \"C\""), std::strlen("extern \"C\""));
    unit += fmt::format(
        "namespace k{0} {{\n{1}\n}}\n#undef EPILOGUE_PARAMETERS\n#undef EPILOGUE_ARGUMENTS\n"
        "#undef MMA_TYPES\n"
        "extern \"C\" bool kernel{0}(Machine* m, const u64* a, const int* b, int n) {{\n"
        "  return machine = m, call(k{0}::{2}, a, b, n);\n}}\n",
        n, text, sources[n]->entry);
  }
  return unit;
}

std::shared_ptr<void> build_library(const std::string& unit) {
  std::string path = ::testing::TempDir() + "plumb-kernels-XXXXXX";
  close(mkstemp(path.data()));
  const std::string command = fmt::format(
      "'{}' -std=c++20 -w -pipe -shared -fPIC -fsanitize=alignment,bounds,shift-exponent "
      "-fsanitize-undefined-trap-on-error -I'{}' -x c++ - -o '{}'",
      HOST_COMPILER, SHIM_FOLDER, path);
  // NOLINTNEXTLINE(bugprone-command-processor): the command holds only paths of our own.
  FILE* compiler = popen(command.c_str(), "w");
  std::fwrite(unit.data(), 1, unit.size(), compiler);
  void* library = pclose(compiler) == 0 ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  unlink(path.c_str());
  ensure(library != nullptr, "the kernels compile for the host");
  return {library, dlclose};
}

struct Memory {
  std::deque<Fenced> buffers, packed;
  Fenced workspace;
  std::vector<char> counters;
  int fault = INT_MAX;
  uint8_t overflow = 0;
  static constexpr size_t kNextWeightBytes = 40'016;
  Fenced next_weights{kNextWeightBytes, 16};

  void* address(const Pointer& pointer) {
    switch (pointer.space) {
      case Pointer::Space::Buffer: return buffers.at(pointer.index).data() + pointer.byte_offset;
      case Pointer::Space::Packed: return packed.at(pointer.index).data() + pointer.byte_offset;
      case Pointer::Space::Workspace: return workspace.data() + pointer.byte_offset;
      case Pointer::Space::Fault: return &fault;
      case Pointer::Space::Overflow: return &overflow;
      case Pointer::Space::NextWeights:
        return next_weights.data() + pointer.index * kNextWeightBytes;
      case Pointer::Space::Counters: break;
    }
    return counters.data() + pointer.byte_offset;
  }
};

void run_launch(HostKernel kernel, const KernelLaunch& launch, Memory& memory, bool backwards,
                const std::function<void()>& on_wait) {
  std::vector<unsigned long long> arguments;
  std::vector<int> bytes;
  const auto add = [&](auto value) {
    std::memcpy(&arguments.emplace_back(), static_cast<const void*>(&value), sizeof(value));
    bytes.push_back(sizeof(value));
  };
  for (const Argument& argument : launch.arguments) {
    std::visit(
        Overloaded{[&](const Pointer& pointer) { add(memory.address(pointer)); },
                   [](const TensorMap&) { fail_internal("generated kernels have no maps"); }, add},
        argument);
  }
  const Fenced shared(launch.shared_bytes, 8);
  Machine machine{.block_size = {static_cast<unsigned>(launch.block[0])}, .shared = shared.data()};
  bool fits = true;
  const std::function<void()> thread = [&] {
    fits = kernel(&machine, arguments.data(), bytes.data(), static_cast<int>(bytes.size()));
  };
  ensure(launch.grid[0] > 0, "a launch is not empty");
  for (int64_t n = 0; n < launch.grid[0]; ++n) {
    machine.block.x = backwards ? launch.grid[0] - 1 - n : n;
    std::memset(shared.data(), 0xff, launch.shared_bytes);
    run_block(machine, backwards, thread, on_wait);
  }
  ensure(fits, "the arguments fit the parameters");
}

}  // namespace

Emulator::Emulator(const std::vector<std::shared_ptr<const Source>>& sources) {
  std::vector<const Source*> distinct;
  for (const auto& source : sources) {
    if (kernels_.emplace(source->text, nullptr).second) distinct.push_back(source.get());
  }
  library_ = build_library(translation_unit(distinct));
  for (size_t n = 0; n < distinct.size(); ++n) {
    kernels_[distinct[n]->text] =
        reinterpret_cast<HostKernel>(dlsym(library_.get(), fmt::format("kernel{}", n).c_str()));
  }
}

Outcome Emulator::run(const Launches& launches, const std::vector<plan::Buffer>& buffers,
                      const std::vector<Tensor>& contents, const std::vector<Tensor>& packed,
                      bool backwards) const {
  Memory memory{.workspace = Fenced(launches.workspace_bytes),
                .counters = std::vector<char>(launches.counter_bytes)};
  for (const Tensor& values : contents) memory.buffers.emplace_back(values);
  for (const Tensor& values : packed) memory.packed.emplace_back(values);
  bool allowed = true;
  const auto allow = [&](bool now) {
    if (std::exchange(allowed, now) == now) return;
    memory.workspace.allow(now);
    for (size_t id = 0; id < buffers.size(); ++id) {
      if (buffers[id].role != plan::Buffer::Role::Constant) memory.buffers[id].allow(now);
    }
  };
  for (const KernelLaunch& launch : launches.kernels) {
    allow(false);
    run_launch(kernels_.at(launch.source->text), launch, memory, backwards, [&] { allow(true); });
  }

  ensure(std::ranges::all_of(memory.counters, std::logical_not()), "counters are left at zero");
  Outcome outcome;
  for (size_t id = 0; id < contents.size(); ++id) {
    ensure(memory.buffers[id].margins_are_intact(), "nothing is written outside a buffer");
    const auto* bytes = reinterpret_cast<const std::byte*>(memory.buffers[id].data());
    outcome.buffers.push_back(Tensor::copy_of(contents[id].dtype(), contents[id].shape(),
                                              {bytes, contents[id].byte_count()}));
  }
  if (memory.fault != INT_MAX) outcome.fault = memory.fault;
  outcome.overflowed = memory.overflow != 0;
  return outcome;
}

}  // namespace plumb::backend::cuda::testing
