/* Plumb's C API, for C99 and later. Its binary interface is stable: a program that was compiled
 * against one release runs with every later one. Functions, constants and option names are added,
 * and nothing that is here changes or goes, the layout of the structs included.
 *
 * A function that can fail returns a PlumbStatus and leaves its message in plumb_last_error().
 * Strings are UTF-8. Each plumb_*_destroy takes NULL, and handles may be destroyed in any order. */
#ifndef PLUMB_C_API_H
#define PLUMB_C_API_H

#include <stddef.h>
#include <stdint.h>

#include "plumb/export.h"

#ifdef __cplusplus
extern "C" {
#endif
/* NOLINTBEGIN(modernize-use-using) */

/* ---- Errors and versions */

typedef int32_t PlumbStatus;
enum {
  PLUMB_OK = 0,
  PLUMB_USAGE_ERROR = 1,       /* A null pointer, a bad index or option, or calls out of order. */
  PLUMB_FILE_ERROR = 2,        /* A file cannot be read or written, or is not what it should be. */
  PLUMB_MODEL_ERROR = 3,       /* The model breaks the ONNX specification, or a limit. */
  PLUMB_UNSUPPORTED_ERROR = 4, /* The model is valid, but Plumb cannot do this with it. */
  PLUMB_INPUT_ERROR = 5,       /* A wrong type, shape or value, such as an index out of range. */
  PLUMB_DEVICE_ERROR = 6, /* The device or a library is missing, failed, or is out of memory. */
  PLUMB_CANCELLED = 7,
  PLUMB_OUT_OF_MEMORY = 8, /* On the host. */
  PLUMB_INTERNAL_ERROR = 9
};

/* The message of this thread's latest call that failed, valid until another does. */
PLUMB_API const char* plumb_last_error(void);

/* The release: "0.1.0". */
PLUMB_API const char* plumb_version(void);

/* Goes up by one with each release that adds to this header. */
#define PLUMB_C_API_VERSION 1
PLUMB_API int32_t plumb_c_api_version(void);

/* ---- Tensors */

/* The numbers are ONNX's, also for the types of 8 bits and fewer that are not named here. In memory
 * every element takes whole bytes. */
typedef int32_t PlumbDType;
enum {
  PLUMB_FP32 = 1,
  PLUMB_UINT8 = 2,
  PLUMB_INT8 = 3,
  PLUMB_UINT16 = 4,
  PLUMB_INT16 = 5,
  PLUMB_INT32 = 6,
  PLUMB_INT64 = 7,
  PLUMB_BOOL = 9,
  PLUMB_FP16 = 10,
  PLUMB_FP64 = 11,
  PLUMB_UINT32 = 12,
  PLUMB_UINT64 = 13,
  PLUMB_BF16 = 16
};

/* The bytes of one element, or 0 for a number that is no type. */
PLUMB_API size_t plumb_dtype_size(PlumbDType dtype);

/* Dense row-major elements, which the struct does not own. Plumb never writes to an input. */
typedef struct PlumbTensor {
  const void* data;
  PlumbDType dtype;
  int32_t rank;
  const int64_t* shape;
} PlumbTensor;

enum {
  PLUMB_TENSOR_OPTIONAL = 1, /* An input that has a default value. These follow all the others. */
  PLUMB_TENSOR_STATE = 2     /* An input or output that a context carries from call to call. */
};

/* An input or an output. What it points to lasts as long as the engine's handle. */
typedef struct PlumbTensorInfo {
  const char* name;
  PlumbDType dtype;
  int32_t rank;
  const int64_t* shape;         /* -1 where the size is dynamic. */
  const char* const* dim_names; /* One for each dimension; "" where the size is fixed. */
  const int64_t* max_shape;     /* The largest that the profile allows, or NULL. */
  uint32_t flags;
} PlumbTensorInfo;

/* ---- Options */

/* Settings for building, loading and checking. Each function reads those that concern it, and keeps
 * no pointer to the handle. NULL stands for the defaults. */
typedef struct PlumbOptions PlumbOptions;

typedef int32_t PlumbLogLevel;
enum { PLUMB_LOG_VERBOSE = 0, PLUMB_LOG_NOTE = 1, PLUMB_LOG_WARNING = 2 };
typedef void (*PlumbLogFunction)(void* user, PlumbLogLevel level, const char* message);
/* Polled on the calling thread. Anything but 0 ends the call with PLUMB_CANCELLED. */
typedef int (*PlumbCancelFunction)(void* user);

PLUMB_API PlumbStatus plumb_options_create(PlumbOptions** options);
PLUMB_API void plumb_options_destroy(PlumbOptions* options);

/* Takes a flag of the command line without its dashes, and its value: ("precision", "fp16").
 * docs/c.md lists them. An unknown name or a malformed value is refused here. */
PLUMB_API PlumbStatus plumb_options_set(PlumbOptions* options, const char* name, const char* value);

/* An engine keeps the function, and calls it from whichever thread runs or checks it. So `user`
 * must outlive the engine, its contexts and its sampling check. */
PLUMB_API PlumbStatus plumb_options_set_log(PlumbOptions* options, PlumbLogFunction log,
                                            void* user);
/* For builds, loads and plumb_check. */
PLUMB_API PlumbStatus plumb_options_set_cancel(PlumbOptions* options, PlumbCancelFunction cancel,
                                               void* user);

/* ---- Engines */

/* A compiled model. Threads may share it. */
typedef struct PlumbEngine PlumbEngine;

/* From an ONNX file, or its bytes. */
PLUMB_API PlumbStatus plumb_engine_build(const char* path, const PlumbOptions* options,
                                         PlumbEngine** engine);
PLUMB_API PlumbStatus plumb_engine_build_from_memory(const void* bytes, size_t size,
                                                     const PlumbOptions* options,
                                                     PlumbEngine** engine);
/* From an engine file, or its bytes. Options that change what the engine computes, such as a
 * precision, build it again from its source graph. */
PLUMB_API PlumbStatus plumb_engine_load(const char* path, const PlumbOptions* options,
                                        PlumbEngine** engine);
PLUMB_API PlumbStatus plumb_engine_load_from_memory(const void* bytes, size_t size,
                                                    const PlumbOptions* options,
                                                    PlumbEngine** engine);
PLUMB_API PlumbStatus plumb_engine_save(const PlumbEngine* engine, const char* path);
PLUMB_API void plumb_engine_destroy(PlumbEngine* engine);

/* The ordinal of its CUDA device, or -1 if it works on the host's memory. */
PLUMB_API int32_t plumb_engine_gpu(const PlumbEngine* engine);

/* Inputs and outputs are known by their indices, which follow the model's order. */
PLUMB_API size_t plumb_engine_input_count(const PlumbEngine* engine);
PLUMB_API size_t plumb_engine_output_count(const PlumbEngine* engine);
PLUMB_API PlumbStatus plumb_engine_input(const PlumbEngine* engine, size_t index,
                                         PlumbTensorInfo* info);
PLUMB_API PlumbStatus plumb_engine_output(const PlumbEngine* engine, size_t index,
                                          PlumbTensorInfo* info);
PLUMB_API PlumbStatus plumb_engine_find_input(const PlumbEngine* engine, const char* name,
                                              size_t* index);
PLUMB_API PlumbStatus plumb_engine_find_output(const PlumbEngine* engine, const char* name,
                                               size_t* index);

/* The value that the model's author stored under `key`, or NULL. */
PLUMB_API const char* plumb_engine_metadata(const PlumbEngine* engine, const char* key);

/* Whether requests may be joined along the first axis: runs a few seeded rows together and one by
 * one, and compares. If they may not, it returns PLUMB_UNSUPPORTED_ERROR with the reason. */
PLUMB_API PlumbStatus plumb_engine_test_batching(const PlumbEngine* engine);

/* ---- Running */

/* The memory, the state and the queue of one stream of calls. Use it from one thread at a time. It
 * stays usable after a call that fails. */
typedef struct PlumbContext PlumbContext;

PLUMB_API PlumbStatus plumb_context_create(const PlumbEngine* engine, PlumbContext** context);
PLUMB_API void plumb_context_destroy(PlumbContext* context);

/* The cudaStream_t for later calls. Until this is called, the context has one of its own. */
PLUMB_API PlumbStatus plumb_context_set_stream(PlumbContext* context, void* stream);
/* Starts the draws of random operators again. */
PLUMB_API PlumbStatus plumb_context_set_seed(PlumbContext* context, uint64_t seed);
/* Cancels each later run once it has taken this long. 0 means never. */
PLUMB_API PlumbStatus plumb_context_set_deadline(PlumbContext* context, double seconds);
PLUMB_API PlumbStatus plumb_context_set_cancel(PlumbContext* context, PlumbCancelFunction cancel,
                                               void* user);

/* Copies a tensor from the host. It stays the input until another is set. */
PLUMB_API PlumbStatus plumb_context_set_input(PlumbContext* context, size_t index,
                                              const PlumbTensor* tensor);
/* Reads memory on the engine's device in place. It must stay valid until the run is done. */
PLUMB_API PlumbStatus plumb_context_bind_input(PlumbContext* context, size_t index,
                                               const PlumbTensor* tensor);
/* Binds the input to memory of the context's, on the engine's device, for the caller to fill. That
 * memory is valid until the next such call for this input. */
PLUMB_API PlumbStatus plumb_context_reserve_input(PlumbContext* context, size_t index, int32_t rank,
                                                  const int64_t* shape, void** data);
/* Returns the optional inputs to their default values. */
PLUMB_API PlumbStatus plumb_context_use_default_inputs(PlumbContext* context);
/* Has an output written to memory on the engine's device. NULL returns to the context's own. */
PLUMB_API PlumbStatus plumb_context_bind_output(PlumbContext* context, size_t index, void* data,
                                                size_t capacity);
/* An output's type and shape for the inputs now set, with -1 where a size depends on data. */
PLUMB_API PlumbStatus plumb_context_output_shape(PlumbContext* context, size_t index,
                                                 PlumbTensor* tensor);

/* Runs and waits, and recovers from an overflow of fp16 if the option "overflow" says to. */
PLUMB_API PlumbStatus plumb_context_execute(PlumbContext* context);
/* Starts a run, whose errors a later call may report. */
PLUMB_API PlumbStatus plumb_context_enqueue(PlumbContext* context);
PLUMB_API PlumbStatus plumb_context_synchronize(PlumbContext* context);

/* An output of the last run, on the engine's device, valid until the next run. Here and in
 * plumb_context_output_shape, the shape is valid until either is next called for this output. */
PLUMB_API PlumbStatus plumb_context_output(PlumbContext* context, size_t index,
                                           PlumbTensor* tensor);
/* Waits, and copies that output to the host. */
PLUMB_API PlumbStatus plumb_context_fetch_output(PlumbContext* context, size_t index, void* data,
                                                 size_t capacity);

typedef int32_t PlumbCopyKind;
enum { PLUMB_HOST_TO_DEVICE = 1, PLUMB_DEVICE_TO_HOST = 2, PLUMB_DEVICE_TO_DEVICE = 3 };
/* Queues a copy among the context's runs, so that a program needs no CUDA of its own to gather a
 * batch. Host memory that is read may be reused at once; all else, after the next wait. */
PLUMB_API PlumbStatus plumb_context_copy(PlumbContext* context, void* to, const void* from,
                                         size_t size, PlumbCopyKind kind);

/* The calls that met a value too large for fp16, and those of them that were run again. */
PLUMB_API PlumbStatus plumb_context_overflow_counts(const PlumbContext* context, int64_t* detected,
                                                    int64_t* recovered);

/* ---- State: see the option "state". A call that leaves a state input unset goes on from the last.
 */

PLUMB_API PlumbStatus plumb_context_reset_state(PlumbContext* context);
/* A copy, on the host, of what that input would be next. Valid until the next such call. */
PLUMB_API PlumbStatus plumb_context_read_state(PlumbContext* context, size_t input,
                                               PlumbTensor* tensor);
/* Copies it from the host. */
PLUMB_API PlumbStatus plumb_context_set_state(PlumbContext* context, size_t input,
                                              const PlumbTensor* tensor);
/* Row k of every state becomes the former row rows[k], as in a beam search. `axis` is the
 * batch's. */
PLUMB_API PlumbStatus plumb_context_reorder_state(PlumbContext* context, const int64_t* rows,
                                                  size_t count, int32_t axis);

/* ---- Checking against the float64 reference */

typedef int32_t PlumbVerdict;
enum { PLUMB_PASSED = 0, PLUMB_FAILED = 1, PLUMB_INCONCLUSIVE = 2 };

/* The result of a check. Its texts last as long as it does. */
typedef struct PlumbReport PlumbReport;

/* Checks the engine on host tensors for its first `count` inputs, among which an optional one with
 * the type 0 is left out. With none, it uses the option "inputs", or else seeded data. PLUMB_OK
 * means that the check was made, whatever its verdict. */
PLUMB_API PlumbStatus plumb_check(const PlumbEngine* engine, const PlumbTensor* inputs,
                                  size_t count, const PlumbOptions* options, PlumbReport** report);
/* PLUMB_INCONCLUSIVE for NULL. */
PLUMB_API PlumbVerdict plumb_report_verdict(const PlumbReport* report);
/* The largest of the float outputs' errors, each max|got - exact| / max|exact|. */
PLUMB_API double plumb_report_error(const PlumbReport* report);
/* As `plumb check` prints them. */
PLUMB_API const char* plumb_report_text(const PlumbReport* report);
PLUMB_API const char* plumb_report_json(const PlumbReport* report);
PLUMB_API void plumb_report_destroy(PlumbReport* report);

/* While it lives, a sample of the engine's calls of plumb_context_execute are checked, on a thread
 * of low priority. Threads may share it. Destroy it before the program ends. */
typedef struct PlumbSamplingCheck PlumbSamplingCheck;

/* The fields are those of SamplingMetrics in plumb/sampling.h. */
typedef struct PlumbSamplingMetrics {
  int64_t calls;
  int64_t skipped;
  int64_t checked;
  int64_t failed;
  int64_t inconclusive;
  int64_t aborted;
  int64_t overflows;
  int64_t overflows_recovered;
  double last_error;
  double worst_error;
  double seconds;
} PlumbSamplingMetrics;

PLUMB_API PlumbStatus plumb_sampling_check_create(const PlumbEngine* engine,
                                                  const PlumbOptions* options,
                                                  PlumbSamplingCheck** check);
PLUMB_API PlumbStatus plumb_sampling_check_metrics(const PlumbSamplingCheck* check,
                                                   PlumbSamplingMetrics* metrics);
/* Waits for the check that is running, if any is. */
PLUMB_API PlumbStatus plumb_sampling_check_wait(const PlumbSamplingCheck* check);
PLUMB_API void plumb_sampling_check_destroy(PlumbSamplingCheck* check);

/* NOLINTEND(modernize-use-using) */
#ifdef __cplusplus
}
#endif

#endif
