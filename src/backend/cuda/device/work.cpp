#include "backend/cuda/device/work.h"

#include <cstring>

#include "core/fail.h"

namespace plumb::backend::cuda {
namespace {

CUtensorMapDataType map_type(const TensorMap& map) {
  const DType type = map.dtype;
  if (map.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (type == DType::F16) return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
  if (type == DType::BF16) return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
  if (type == DType::F32) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  switch (byte_size(type)) {
    case 1: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

CUtensorMapSwizzle map_swizzle(int bytes) {
  switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

/// The entries that `values` lacks are 1.
template <class T>
std::array<T, 5> map_array(const Shape& values) {
  std::array<T, 5> result{1, 1, 1, 1, 1};
  ensure(values.size() <= result.size(), "a tensor map has at most five dimensions");
  std::copy(values.begin(), values.end(), result.begin());
  return result;
}

void encode(CUtensorMap& encoded, const TensorMap& map, void* base) {
  const auto dims = map_array<cuuint64_t>(map.dims);
  const auto strides = map_array<cuuint64_t>(map.byte_strides);
  const auto box = map_array<cuuint32_t>(map.box);
  const auto steps = map_array<cuuint32_t>(map.element_strides);
  // Beside a short run of channels in a wider pixel lies nothing that the kernel wants.
  const int64_t run_bytes = map.dims[0] * static_cast<int64_t>(byte_size(map.dtype));
  const bool has_gaps =
      run_bytes < 128 && !map.byte_strides.empty() && map.byte_strides[0] > run_bytes;
  const auto promotion =
      has_gaps ? CU_TENSOR_MAP_L2_PROMOTION_L2_64B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  const CUresult result =
      map.lower_corner.empty()
          ? driver().cuTensorMapEncodeTiled(
                &encoded, map_type(map), map.dims.size(), base, dims.data(), strides.data(),
                box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                map_swizzle(map.swizzle_bytes), promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
          : driver().cuTensorMapEncodeIm2col(
                &encoded, map_type(map), map.dims.size(), base, dims.data(), strides.data(),
                map_array<int>(map.lower_corner).data(), map_array<int>(map.upper_corner).data(),
                box[0], box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                map_swizzle(map.swizzle_bytes), promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS)
    check(result,
          fmt::format("encode a tensor map of {} with strides {} and a box of {}",
                      to_string(map.dims), to_string(map.byte_strides), to_string(map.box)));
}

void enqueue(const KernelCall& call, const Frame& frame, const Gpu& gpu, CUstream stream) {
  std::vector<CUlaunchAttribute> attributes = attributes_of(call);
  if (overlaps_launches(gpu) && !call.launch.cooperative) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION});
    attributes.back().value.programmaticStreamSerializationAllowed = 1;
  }
  const Parameters parameters(call, frame);
  const CUDA_KERNEL_NODE_PARAMS& node = parameters.node();
  const CUlaunchConfig config{node.gridDimX,       node.gridDimY,
                              node.gridDimZ,       node.blockDimX,
                              node.blockDimY,      node.blockDimZ,
                              node.sharedMemBytes, stream,
                              attributes.data(),   static_cast<unsigned>(attributes.size())};
  const CUresult result = driver().cuLaunchKernelEx(&config, node.func, node.kernelParams, nullptr);
  if (result != CUDA_SUCCESS) check(result, "launch the kernel " + call.launch.source->entry);
}

template <class WorkType, class Visit>
void visit_pointers(WorkType& work, const Visit& visit) {
  for (auto& call : work.calls) {
    if (auto* library = std::get_if<LibraryCall>(&call)) {
      for (auto& operand : library->operands) visit(operand);
      continue;
    }
    for (auto& argument : std::get<KernelCall>(call).launch.arguments) {
      if (auto* pointer = std::get_if<Pointer>(&argument)) visit(*pointer);
      if (auto* map = std::get_if<TensorMap>(&argument)) visit(map->base);
    }
  }
}

}  // namespace

Work to_work(Launches launches) {
  Work work{{}, launches.workspace_bytes, launches.counter_bytes};
  for (KernelLaunch& launch : launches.kernels)
    work.calls.emplace_back(KernelCall{std::move(launch), nullptr});
  return work;
}

std::vector<Pointer*> pointers_in(Work& work) {
  std::vector<Pointer*> pointers;
  visit_pointers(work, [&](Pointer& pointer) { pointers.push_back(&pointer); });
  return pointers;
}

std::vector<Pointer> pointers_in(const Work& work) {
  std::vector<Pointer> pointers;
  visit_pointers(work, [&](const Pointer& pointer) { pointers.push_back(pointer); });
  return pointers;
}

void* Frame::resolve(const Pointer& pointer) const {
  switch (pointer.space) {
    case Pointer::Space::Buffer: return advance(buffers[pointer.index], pointer.byte_offset);
    case Pointer::Space::Packed: return advance(packed[pointer.index], pointer.byte_offset);
    case Pointer::Space::Workspace: return advance(workspace, pointer.byte_offset);
    case Pointer::Space::Counters: return advance(counters, pointer.byte_offset);
    case Pointer::Space::NextWeights: return next_weights[pointer.index];
    case Pointer::Space::Overflow:
      return overflow ? advance(overflow, pointer.byte_offset) : nullptr;
    case Pointer::Space::Fault: break;
  }
  return fault;
}

Parameters::Parameters(const KernelCall& call, const Frame& frame)
    : slots_(call.launch.arguments.size()) {
  const KernelLaunch& launch = call.launch;
  addresses_.reserve(slots_.size());
  for (const Argument& argument : launch.arguments) {
    CUtensorMap& slot = slots_[addresses_.size()];
    const auto put = [&](auto value) {
      std::memcpy(&slot, static_cast<const void*>(&value), sizeof value);
    };
    std::visit(Overloaded{[&](const Pointer& pointer) { put(frame.resolve(pointer)); },
                          [&](const TensorMap& map) { encode(slot, map, frame.resolve(map.base)); },
                          [&](auto number) { put(number); }},
               argument);
    addresses_.push_back(&slot);
  }
  ensure(launch.grid[0] <= INT32_MAX && launch.grid[1] <= 65535 && launch.grid[2] <= 65535,
         "a tactic's grid is within CUDA's limits");
  node_.func = call.function.get();
  node_.gridDimX = launch.grid[0];
  node_.gridDimY = launch.grid[1];
  node_.gridDimZ = launch.grid[2];
  node_.blockDimX = launch.block[0];
  node_.blockDimY = launch.block[1];
  node_.blockDimZ = launch.block[2];
  node_.sharedMemBytes = launch.shared_bytes;
  node_.kernelParams = addresses_.data();
}

std::vector<CUlaunchAttribute> attributes_of(const KernelCall& call) {
  std::vector<CUlaunchAttribute> attributes;
  // Older GPUs refuse even a cluster of one block.
  if (const std::array<int, 3>& cluster = call.launch.cluster; cluster != std::array{1, 1, 1}) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION});
    auto& dims = attributes.back().value.clusterDim;
    dims.x = cluster[0];
    dims.y = cluster[1];
    dims.z = cluster[2];
  }
  if (call.launch.cooperative) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE});
    attributes.back().value.cooperative = 1;
  }
  if (call.makes_room) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT});
    attributes.back().value.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
  }
  return attributes;
}

void enqueue(const LibraryCall& call, const Frame& frame, CUstream stream) {
  std::vector<void*> addresses;
  addresses.reserve(call.operands.size());
  for (const Pointer& operand : call.operands) addresses.push_back(frame.resolve(operand));
  call.enqueue(stream, addresses);
}

void enqueue(const Work& work, const Frame& frame, const Gpu& gpu, CUstream stream) {
  for (const Call& call : work.calls)
    std::visit(Overloaded{[&](const KernelCall& kernel) { enqueue(kernel, frame, gpu, stream); },
                          [&](const LibraryCall& library) { enqueue(library, frame, stream); }},
               call);
}

}  // namespace plumb::backend::cuda
