#pragma once

#include <cstddef>
#include <cstdint>

// The part of Triton's C interface, as of backend API 1.19, that this backend calls. No package
// ships its headers. Each function that returns an Error* returns null on success.
namespace plumb::triton::api {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr uint32_t kMinorVersion = 19;

struct Backend;
struct Error;
struct Input;
struct Instance;
struct Message;
struct Metric;
struct MetricFamily;
struct Model;
struct Output;
struct Parameter;
struct Request;
struct Response;

// clang-format off
enum class DataType : int {
  Invalid, Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, F32, F64, Bytes, BF16
};
enum class ErrorCode : int {
  Unknown, Internal, NotFound, InvalidArgument, Unavailable, Unsupported, AlreadyExists, Cancelled
};
// clang-format on
enum class InstanceKind : int { Auto, Cpu, Gpu, Model };
enum class LogLevel : int { Info, Warning, Error, Verbose };
enum class MemoryType : int { Cpu, Pinned, Gpu };
enum class MetricKind : int { Counter, Gauge };

inline constexpr int kStringParameter = 0;
inline constexpr uint32_t kConfigVersion = 1;
inline constexpr uint32_t kFinalResponse = 1;
inline constexpr uint32_t kReleaseAll = 1;

#pragma GCC visibility push(default)
extern "C" {

Error* TRITONSERVER_ErrorNew(ErrorCode code, const char* message);
void TRITONSERVER_ErrorDelete(Error* error);
ErrorCode TRITONSERVER_ErrorCode(Error* error);
const char* TRITONSERVER_ErrorMessage(Error* error);
Error* TRITONSERVER_LogMessage(LogLevel level, const char* file, int line, const char* message);

Error* TRITONSERVER_MessageNewFromSerializedJson(Message** message, const char* json, size_t size);
Error* TRITONSERVER_MessageSerializeToJson(Message* message, const char** json, size_t* size);
Error* TRITONSERVER_MessageDelete(Message* message);

Parameter* TRITONSERVER_ParameterNew(const char* name, int type, const void* value);
void TRITONSERVER_ParameterDelete(Parameter* parameter);
Error* TRITONSERVER_MetricFamilyNew(MetricFamily** family, MetricKind kind, const char* name,
                                    const char* description);
Error* TRITONSERVER_MetricFamilyDelete(MetricFamily* family);
Error* TRITONSERVER_MetricNew(Metric** metric, MetricFamily* family, const Parameter** labels,
                              uint64_t label_count);
Error* TRITONSERVER_MetricDelete(Metric* metric);
Error* TRITONSERVER_MetricIncrement(Metric* metric, double step);
Error* TRITONSERVER_MetricSet(Metric* metric, double value);

Error* TRITONBACKEND_ApiVersion(uint32_t* major, uint32_t* minor);
/// The backend keeps the message.
Error* TRITONBACKEND_BackendConfig(Backend* backend, Message** config);
Error* TRITONBACKEND_BackendState(Backend* backend, void** state);
Error* TRITONBACKEND_BackendSetState(Backend* backend, void* state);

Error* TRITONBACKEND_ModelBackend(Model* model, Backend** backend);
Error* TRITONBACKEND_ModelVersion(Model* model, uint64_t* version);
Error* TRITONBACKEND_ModelRepository(Model* model, int* artifact_type, const char** folder);
/// The caller deletes the message, here and after ModelSetConfig.
Error* TRITONBACKEND_ModelConfig(Model* model, uint32_t version, Message** config);
Error* TRITONBACKEND_ModelSetConfig(Model* model, uint32_t version, Message* config);
Error* TRITONBACKEND_ModelAutoCompleteConfig(Model* model, bool* may_complete);
Error* TRITONBACKEND_ModelState(Model* model, void** state);
Error* TRITONBACKEND_ModelSetState(Model* model, void* state);

Error* TRITONBACKEND_ModelInstanceModel(Instance* instance, Model** model);
Error* TRITONBACKEND_ModelInstanceKind(Instance* instance, InstanceKind* kind);
Error* TRITONBACKEND_ModelInstanceDeviceId(Instance* instance, int32_t* device);
Error* TRITONBACKEND_ModelInstanceState(Instance* instance, void** state);
Error* TRITONBACKEND_ModelInstanceSetState(Instance* instance, void* state);
Error* TRITONBACKEND_ModelInstanceReportStatistics(Instance* instance, Request* request,
                                                   bool success, uint64_t start_ns,
                                                   uint64_t compute_start_ns,
                                                   uint64_t compute_end_ns, uint64_t end_ns);
Error* TRITONBACKEND_ModelInstanceReportBatchStatistics(Instance* instance, uint64_t rows,
                                                        uint64_t start_ns,
                                                        uint64_t compute_start_ns,
                                                        uint64_t compute_end_ns, uint64_t end_ns);

Error* TRITONBACKEND_RequestInputCount(Request* request, uint32_t* count);
Error* TRITONBACKEND_RequestInputByIndex(Request* request, uint32_t index, Input** input);
Error* TRITONBACKEND_RequestOutputCount(Request* request, uint32_t* count);
Error* TRITONBACKEND_RequestOutputName(Request* request, uint32_t index, const char** name);
Error* TRITONBACKEND_RequestIsCancelled(Request* request, bool* is_cancelled);
Error* TRITONBACKEND_RequestRelease(Request* request, uint32_t flags);
Error* TRITONBACKEND_InputProperties(Input* input, const char** name, DataType* type,
                                     const int64_t** shape, uint32_t* rank, uint64_t* size,
                                     uint32_t* buffer_count);
/// Here and in OutputBuffer, the last two come in as a preference and go out as the fact.
Error* TRITONBACKEND_InputBuffer(Input* input, uint32_t index, const void** data, uint64_t* size,
                                 MemoryType* memory, int64_t* device);

Error* TRITONBACKEND_ResponseNew(Response** response, Request* request);
Error* TRITONBACKEND_ResponseOutput(Response* response, Output** output, const char* name,
                                    DataType type, const int64_t* shape, uint32_t rank);
Error* TRITONBACKEND_OutputBuffer(Output* output, void** data, uint64_t size, MemoryType* memory,
                                  int64_t* device);
/// Takes the response. The caller keeps the error.
Error* TRITONBACKEND_ResponseSend(Response* response, uint32_t flags, Error* error);

// A server that hands out GPU memory has loaded the CUDA runtime. In any other these are null.
inline constexpr int kCudaMemcpyDefault = 4;
[[gnu::weak]] int cudaMemcpy(void* to, const void* from, size_t size, int kind);
[[gnu::weak]] int cudaStreamSynchronize(void* stream);
}
#pragma GCC visibility pop

}  // namespace plumb::triton::api
