#include <cublasLt.h>

#include <algorithm>
#include <sstream>

#include "backend/cuda/libraries/library.h"
#include "backend/cuda/tuning/task.h"
#include "core/fail.h"

namespace plumb::backend::cuda {
namespace {

constexpr uint64_t kMostCublasWorkspace = uint64_t{16} << 20;

struct Api {
  SharedLibrary library{"cuBLASLt", files_for_driver("libcublasLt.so"),
                        installation_advice("the toolkit")};
  PLUMB_IMPORT(cublasLtGetVersion);
  PLUMB_IMPORT(cublasLtGetStatusString);
  PLUMB_IMPORT(cublasLtCreate);
  PLUMB_IMPORT(cublasLtDestroy);
  PLUMB_IMPORT(cublasLtMatrixLayoutInit_internal);
  PLUMB_IMPORT(cublasLtMatrixLayoutSetAttribute);
  PLUMB_IMPORT(cublasLtMatmulDescInit_internal);
  PLUMB_IMPORT(cublasLtMatmulDescSetAttribute);
  PLUMB_IMPORT(cublasLtMatmulPreferenceInit_internal);
  PLUMB_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  PLUMB_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  PLUMB_IMPORT(cublasLtMatmulAlgoCheck);
  PLUMB_IMPORT(cublasLtMatmul);
};

const Api& api() {
  static const Api instance;
  return instance;
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<DeviceError>("cuBLASLt failed: {}", api().cublasLtGetStatusString(status));
}

cudaDataType cublas_type(DType type) {
  return type == DType::F16 ? CUDA_R_16F : type == DType::BF16 ? CUDA_R_16BF : CUDA_R_32F;
}

struct Axis {
  int64_t extent = 1;
  int64_t stride = 0;
};

/// Axes [first, last) as one, if they are evenly spaced.
std::optional<Axis> merge_axes(const Operand& operand, size_t first, size_t last) {
  Axis merged;
  for (size_t axis = last; axis-- > first;) {
    if (operand.dims[axis] == 1) continue;
    if (merged.extent == 1) merged.stride = operand.strides[axis];
    if (operand.strides[axis] != merged.stride * merged.extent) return std::nullopt;
    merged.extent *= operand.dims[axis];
  }
  return merged;
}

struct Matrices {
  Axis batch, rows, columns;
};

/// The axes before `rows` as the batch, those before `columns` as the rows, the rest as the
/// columns.
std::optional<Matrices> as_matrices(const Operand& operand, size_t rows, size_t columns) {
  const auto batch = merge_axes(operand, 0, rows);
  const auto down = merge_axes(operand, rows, columns);
  const auto across = merge_axes(operand, columns, operand.dims.size());
  if (!batch || !down || !across) return std::nullopt;
  return Matrices{*batch, *down, *across};
}

/// cuBLAS is column-major, so it sees a row-major matrix as its transpose.
struct Layout {
  cublasLtMatrixLayoutOpaque_t descriptor{};
  bool column_major = false;
};

/// Only the addend may repeat one row, with a stride of 0.
std::optional<Layout> layout_of(const std::optional<Matrices>& matrices, DType type,
                                bool is_addend = false) {
  if (!matrices) return std::nullopt;
  Layout layout;
  Axis inner = matrices->columns;
  Axis outer = matrices->rows;
  layout.column_major = inner.extent > 1 && inner.stride != 1;
  if (layout.column_major) std::swap(inner, outer);
  const int64_t leading = outer.extent == 1 ? inner.extent : outer.stride;
  if (inner.extent > 1 && inner.stride != 1) return std::nullopt;
  if ((leading < inner.extent && !(is_addend && leading == 0)) || leading > INT32_MAX)
    return std::nullopt;
  for (const int64_t extent : {inner.extent, outer.extent, matrices->batch.extent})
    if (extent <= 0 || extent > INT32_MAX) return std::nullopt;

  check(api().cublasLtMatrixLayoutInit_internal(&layout.descriptor, sizeof layout.descriptor,
                                                cublas_type(type), inner.extent, outer.extent,
                                                leading));
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    check(api().cublasLtMatrixLayoutSetAttribute(&layout.descriptor, name, &value, sizeof value));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(matrices->batch.extent));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices->batch.stride);
  return layout;
}

bool is_pointwise(const plan::Conv& conv) {
  const auto all = [](const Shape& values, int64_t wanted) {
    return std::ranges::all_of(values, [&](int64_t value) { return value == wanted; });
  };
  const ir::Window& window = conv.window;
  return conv.groups == 1 && all(window.kernel, 1) && all(window.strides, 1) &&
         all(window.pads_before, 0) && all(window.pads_after, 0);
}

/// A request in cuBLAS's terms: the transposed result is b' a', so b is its A and a is its B.
struct MatmulRequest {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{}, b{}, c{}, d{};
  /// A, B, C, D, and the bias if there is one.
  std::vector<Pointer> operands;
  float beta = 0;
  bool has_bias = false;
  uint32_t alignment = kBufferAlignment;

  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) {
    check(api().cublasLtMatmulDescSetAttribute(&operation, name, static_cast<const void*>(&value),
                                               sizeof value));
  }

  void add(const Operand& operand) {
    operands.push_back(operand.pointer);
    alignment = std::min<uint32_t>(alignment, operand.alignment());
  }
};

bool describe_epilogue(MatmulRequest& product, const Request& request) {
  if (const auto& bias = request.bias) {
    if (bias->dims.back() > 1 && bias->strides.back() != 1) return false;
    if (bias->dtype != request.output.dtype) return false;
    if (bias->alignment() < static_cast<int64_t>(kBufferAlignment)) return false;
    product.add(*bias);
    product.has_bias = true;
  }
  product.set(
      CUBLASLT_MATMUL_DESC_EPILOGUE,
      static_cast<uint32_t>((request.bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
                            (request.relu ? CUBLASLT_EPILOGUE_RELU : 0) |
                            (request.bias || request.relu ? 0 : CUBLASLT_EPILOGUE_DEFAULT)));
  return true;
}

std::optional<MatmulRequest> describe(const Request& request) {
  const auto* conv = request.step.as<plan::Conv>();
  if (conv != nullptr ? !is_pointwise(*conv) : !request.step.as<plan::MatMul>())
    return std::nullopt;
  const Operand& left = request.inputs[0];
  const Operand& right = request.inputs[1];
  const Operand& output = request.output;
  const Operand& addend = request.residual ? *request.residual : output;
  if (addend.dtype != output.dtype || (output.dtype != left.dtype && output.dtype != DType::F32))
    return std::nullopt;

  const size_t columns = output.dims.size() - 1;
  const size_t rows = conv != nullptr ? 0 : columns - 1;
  auto right_matrices = as_matrices(right, rows, conv != nullptr ? 1 : columns);
  if (conv != nullptr && right_matrices) std::swap(right_matrices->rows, right_matrices->columns);
  const auto a = layout_of(right_matrices, right.dtype);
  const auto b = layout_of(as_matrices(left, rows, columns), left.dtype);
  const auto c = layout_of(as_matrices(addend, rows, columns), addend.dtype, true);
  const auto d = layout_of(as_matrices(output, rows, columns), output.dtype);
  if (!a || !b || !c || !d || c->column_major || d->column_major) return std::nullopt;

  MatmulRequest product{{}, a->descriptor, b->descriptor, c->descriptor, d->descriptor};
  const bool tf32 = left.dtype == DType::F32 && allows_tf32(request.step);
  check(api().cublasLtMatmulDescInit_internal(
      &product.operation, sizeof product.operation,
      tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
  product.set(CUBLASLT_MATMUL_DESC_TRANSA, a->column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  product.set(CUBLASLT_MATMUL_DESC_TRANSB, b->column_major ? CUBLAS_OP_T : CUBLAS_OP_N);
  product.beta = request.residual ? 1 : 0;
  for (const Operand* operand : {&right, &left, &addend, &output}) product.add(*operand);
  if (!describe_epilogue(product, request)) return std::nullopt;
  return product;
}

cublasLtMatmulPreferenceOpaque_t preferences(const MatmulRequest& product) {
  cublasLtMatmulPreferenceOpaque_t result{};
  check(api().cublasLtMatmulPreferenceInit_internal(&result, sizeof result));
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(api().cublasLtMatmulPreferenceSetAttribute(&result, name, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostCublasWorkspace);
  // The other ways to add up a split product round each part to the output's type.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    set(name, product.alignment);
  return result;
}

/// An algorithm's text is the library's version, the alignment that it was chosen for, and its
/// words.
class Cublas final : public Library {
 public:
  explicit Cublas(const Context& context) {
    cublasLtHandle_t handle = nullptr;
    check(api().cublasLtCreate(&handle));
    handle_ = context.own(handle, api().cublasLtDestroy);
  }

  std::vector<std::string> propose(const Request& request, int most,
                                   bool /*may_compile*/) override {
    std::optional<MatmulRequest> product = describe(request);
    if (!product) return {};
    cublasLtMatmulPreferenceOpaque_t wishes = preferences(*product);
    std::vector<cublasLtMatmulHeuristicResult_t> results(most);
    int count = 0;
    if (api().cublasLtMatmulAlgoGetHeuristic(handle_.get(), &product->operation, &product->a,
                                             &product->b, &product->c, &product->d, &wishes, most,
                                             results.data(), &count) != CUBLAS_STATUS_SUCCESS)
      return {};
    std::vector<std::string> algorithms;
    for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(count)) {
      algorithms.push_back(fmt::format("{} {}", api().cublasLtGetVersion(), product->alignment));
      for (const uint64_t word : result.algo.data) algorithms.back() += fmt::format(" {}", word);
    }
    return algorithms;
  }

  std::optional<Work> prepare(const Request& request, const std::string& text) override {
    size_t version = 0;
    uint32_t alignment = 0;
    cublasLtMatmulAlgo_t algorithm{};
    std::istringstream words(text);
    words >> version >> alignment;
    for (uint64_t& word : algorithm.data) words >> word;
    std::optional<MatmulRequest> product = describe(request);
    if (!words || !product || version != api().cublasLtGetVersion() ||
        alignment > product->alignment)
      return std::nullopt;
    cublasLtMatmulHeuristicResult_t result{};
    if (api().cublasLtMatmulAlgoCheck(handle_.get(), &product->operation, &product->a, &product->b,
                                      &product->c, &product->d, &algorithm,
                                      &result) != CUBLAS_STATUS_SUCCESS)
      return std::nullopt;
    return Work{{call(*product, algorithm, result.workspaceSize)}, result.workspaceSize};
  }

 private:
  LibraryCall call(const MatmulRequest& described, const cublasLtMatmulAlgo_t& algorithm,
                   size_t workspace_bytes) const {
    std::vector<Pointer> operands = described.operands;
    operands.push_back({Pointer::Space::Workspace});
    return {
        std::move(operands), [handle = handle_, described, algorithm, workspace_bytes](
                                 CUstream stream, std::span<void* const> at) {
          MatmulRequest product = described;
          if (product.has_bias) product.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, at[4]);
          const float alpha = 1;
          check(api().cublasLtMatmul(handle.get(), &product.operation, &alpha, at[0], &product.a,
                                     at[1], &product.b, &product.beta, at[2], &product.c, at[3],
                                     &product.d, &algorithm, at.back(), workspace_bytes, stream));
        }};
  }

  Owned<cublasLtHandle_t> handle_;
};

}  // namespace

std::unique_ptr<Library> open_cublas(const Context& context) {
  return std::make_unique<Cublas>(context);
}

std::string describe_cublas() {
  const size_t version = api().cublasLtGetVersion();
  return fmt::format("{}.{}.{} ({})", version / 10000, version / 100 % 100, version % 100,
                     api().library.path());
}

}  // namespace plumb::backend::cuda
