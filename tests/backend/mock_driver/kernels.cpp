#include <elf.h>

#include <cstring>
#include <span>
#include <string_view>

#include "card.h"

struct CUfunc_st {
  int static_shared_bytes = 0;
  int most_dynamic_shared_bytes = 48 << 10;
};

struct CUmod_st {
  CUfunc_st kernel;  ///< Each of Plumb's modules has one.
};

namespace {

/// What NVRTC 13 writes. Earlier drivers than 12.8 do not know it.
constexpr int kNewerElfAbi = 8;

bool is_hopper_or_later() { return mock::card().architecture >= 90; }

bool runs_here(const Elf64_Ehdr& cubin) {
  const bool newer = cubin.e_ident[EI_ABIVERSION] >= kNewerElfAbi;
  const int architecture = static_cast<int>((newer ? cubin.e_flags >> 8 : cubin.e_flags) & 0xff);
  return architecture == mock::card().architecture &&
         (!newer || mock::card().cuda_version >= (architecture >= 100 ? 12080 : 13000));
}

int static_shared_bytes(const char* image) {
  const auto& header = *reinterpret_cast<const Elf64_Ehdr*>(image);
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(image + header.e_shoff),
                           header.e_shnum);
  for (const Elf64_Shdr& section : sections) {
    const std::string_view name = image + sections[header.e_shstrndx].sh_offset + section.sh_name;
    // From Hopper on, the size includes the KiB that the system keeps for itself.
    if (name.starts_with(".nv.shared.") && !name.starts_with(".nv.shared.reserved"))
      return std::max(static_cast<int>(section.sh_size) - (is_hopper_or_later() ? 1024 : 0), 0);
  }
  return 0;
}

/// Both ways to describe a launch name their sizes alike.
template <class Launch>
CUresult check_launch(const CUfunc_st& kernel, const Launch& launch) {
  const unsigned threads = launch.blockDimX * launch.blockDimY * launch.blockDimZ;
  const bool fits =
      threads >= 1 && threads <= 1024 && launch.gridDimX >= 1 && launch.gridDimY - 1 < 65535 &&
      launch.gridDimZ - 1 < 65535 &&
      launch.sharedMemBytes <= static_cast<unsigned>(kernel.most_dynamic_shared_bytes);
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult check_attribute(CUlaunchAttributeID id) {
  const bool needs_hopper = id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION ||
                            id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  return needs_hopper && !is_hopper_or_later() ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0 ||
      !runs_here(*static_cast<const Elf64_Ehdr*>(image)))
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  *module = new CUmod_st{{static_shared_bytes(static_cast<const char*>(image))}};
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* /*name*/) {
  *function = &module->kernel;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  *value = attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? function->static_shared_bytes : 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED && !is_hopper_or_later())
    return CUDA_ERROR_NOT_SUPPORTED;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  if (function->static_shared_bytes + value > mock::card().shared_kib << 10)
    return CUDA_ERROR_INVALID_VALUE;
  function->most_dynamic_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction function, void** /*arguments*/,
                          void** /*extra*/) {
  mock::count("kernel launch");
  for (const CUlaunchAttribute& attribute : std::span(launch->attrs, launch->numAttrs))
    if (const CUresult result = check_attribute(attribute.id)) return result;
  return check_launch(*function, *launch);
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph /*graph*/, const CUgraphNode* /*after*/,
                              size_t /*count*/, const CUDA_KERNEL_NODE_PARAMS* launch) {
  mock::count("new node");
  *node = reinterpret_cast<CUgraphNode>(launch->func);
  return check_launch(*launch->func, *launch);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec /*graph*/, CUgraphNode /*node*/,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  mock::count("node update");
  return check_launch(*launch->func, *launch);
}

CUresult cuGraphLaunch(CUgraphExec /*graph*/, CUstream /*stream*/) {
  mock::count("graph launch");
  return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode /*node*/, CUkernelNodeAttrID id,
                                       const CUkernelNodeAttrValue* /*value*/) {
  return check_attribute(id);
}

CUresult cuGraphAddDependencies_v2(CUgraph /*graph*/, const CUgraphNode* /*from*/,
                                   const CUgraphNode* /*to*/, const CUgraphEdgeData* edge,
                                   size_t /*count*/) {
  const bool programmatic = edge != nullptr && edge->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  return programmatic && !is_hopper_or_later() ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}
