/* Version 1 of the C API, as programs have compiled it in. Never edit this file: it compiles and
 * runs only while the header says the same. A later version gets a file of its own. */

#include <plumb/c_api.h>

#define HOLDS(condition) extern char holds[(condition) ? 1 : -1]

HOLDS(PLUMB_OK == 0);
HOLDS(PLUMB_USAGE_ERROR == 1);
HOLDS(PLUMB_FILE_ERROR == 2);
HOLDS(PLUMB_MODEL_ERROR == 3);
HOLDS(PLUMB_UNSUPPORTED_ERROR == 4);
HOLDS(PLUMB_INPUT_ERROR == 5);
HOLDS(PLUMB_DEVICE_ERROR == 6);
HOLDS(PLUMB_CANCELLED == 7);
HOLDS(PLUMB_OUT_OF_MEMORY == 8);
HOLDS(PLUMB_INTERNAL_ERROR == 9);
HOLDS(PLUMB_FP32 == 1);
HOLDS(PLUMB_UINT8 == 2);
HOLDS(PLUMB_INT8 == 3);
HOLDS(PLUMB_UINT16 == 4);
HOLDS(PLUMB_INT16 == 5);
HOLDS(PLUMB_INT32 == 6);
HOLDS(PLUMB_INT64 == 7);
HOLDS(PLUMB_BOOL == 9);
HOLDS(PLUMB_FP16 == 10);
HOLDS(PLUMB_FP64 == 11);
HOLDS(PLUMB_UINT32 == 12);
HOLDS(PLUMB_UINT64 == 13);
HOLDS(PLUMB_BF16 == 16);
HOLDS(PLUMB_TENSOR_OPTIONAL == 1);
HOLDS(PLUMB_TENSOR_STATE == 2);
HOLDS(PLUMB_LOG_VERBOSE == 0);
HOLDS(PLUMB_LOG_NOTE == 1);
HOLDS(PLUMB_LOG_WARNING == 2);
HOLDS(PLUMB_HOST_TO_DEVICE == 1);
HOLDS(PLUMB_DEVICE_TO_HOST == 2);
HOLDS(PLUMB_DEVICE_TO_DEVICE == 3);
HOLDS(PLUMB_PASSED == 0);
HOLDS(PLUMB_FAILED == 1);
HOLDS(PLUMB_INCONCLUSIVE == 2);
HOLDS(sizeof(PlumbStatus) == 4);
HOLDS(sizeof(PlumbDType) == 4);
HOLDS(sizeof(PlumbLogLevel) == 4);
HOLDS(sizeof(PlumbCopyKind) == 4);
HOLDS(sizeof(PlumbVerdict) == 4);

#define FIELD(type, name, offset, size) \
  HOLDS(offsetof(type, name) == (offset) && sizeof(((type*)0)->name) == (size))

FIELD(PlumbTensor, data, 0, 8);
FIELD(PlumbTensor, dtype, 8, 4);
FIELD(PlumbTensor, rank, 12, 4);
FIELD(PlumbTensor, shape, 16, 8);
HOLDS(sizeof(PlumbTensor) == 24);
FIELD(PlumbTensorInfo, name, 0, 8);
FIELD(PlumbTensorInfo, dtype, 8, 4);
FIELD(PlumbTensorInfo, rank, 12, 4);
FIELD(PlumbTensorInfo, shape, 16, 8);
FIELD(PlumbTensorInfo, dim_names, 24, 8);
FIELD(PlumbTensorInfo, max_shape, 32, 8);
FIELD(PlumbTensorInfo, flags, 40, 4);
HOLDS(sizeof(PlumbTensorInfo) == 48);
FIELD(PlumbSamplingMetrics, calls, 0, 8);
FIELD(PlumbSamplingMetrics, skipped, 8, 8);
FIELD(PlumbSamplingMetrics, checked, 16, 8);
FIELD(PlumbSamplingMetrics, failed, 24, 8);
FIELD(PlumbSamplingMetrics, inconclusive, 32, 8);
FIELD(PlumbSamplingMetrics, aborted, 40, 8);
FIELD(PlumbSamplingMetrics, overflows, 48, 8);
FIELD(PlumbSamplingMetrics, overflows_recovered, 56, 8);
FIELD(PlumbSamplingMetrics, last_error, 64, 8);
FIELD(PlumbSamplingMetrics, worst_error, 72, 8);
FIELD(PlumbSamplingMetrics, seconds, 80, 8);
HOLDS(sizeof(PlumbSamplingMetrics) == 88);

const char* plumb_last_error(void);
const char* plumb_version(void);
int32_t plumb_c_api_version(void);
size_t plumb_dtype_size(PlumbDType);
PlumbStatus plumb_options_create(PlumbOptions**);
void plumb_options_destroy(PlumbOptions*);
PlumbStatus plumb_options_set(PlumbOptions*, const char*, const char*);
PlumbStatus plumb_options_set_log(PlumbOptions*, void (*)(void*, PlumbLogLevel, const char*),
                                  void*);
PlumbStatus plumb_options_set_cancel(PlumbOptions*, int (*)(void*), void*);
PlumbStatus plumb_engine_build(const char*, const PlumbOptions*, PlumbEngine**);
PlumbStatus plumb_engine_build_from_memory(const void*, size_t, const PlumbOptions*, PlumbEngine**);
PlumbStatus plumb_engine_load(const char*, const PlumbOptions*, PlumbEngine**);
PlumbStatus plumb_engine_load_from_memory(const void*, size_t, const PlumbOptions*, PlumbEngine**);
PlumbStatus plumb_engine_save(const PlumbEngine*, const char*);
void plumb_engine_destroy(PlumbEngine*);
int32_t plumb_engine_gpu(const PlumbEngine*);
size_t plumb_engine_input_count(const PlumbEngine*);
size_t plumb_engine_output_count(const PlumbEngine*);
PlumbStatus plumb_engine_input(const PlumbEngine*, size_t, PlumbTensorInfo*);
PlumbStatus plumb_engine_output(const PlumbEngine*, size_t, PlumbTensorInfo*);
PlumbStatus plumb_engine_find_input(const PlumbEngine*, const char*, size_t*);
PlumbStatus plumb_engine_find_output(const PlumbEngine*, const char*, size_t*);
const char* plumb_engine_metadata(const PlumbEngine*, const char*);
PlumbStatus plumb_engine_test_batching(const PlumbEngine*);
PlumbStatus plumb_context_create(const PlumbEngine*, PlumbContext**);
void plumb_context_destroy(PlumbContext*);
PlumbStatus plumb_context_set_stream(PlumbContext*, void*);
PlumbStatus plumb_context_set_seed(PlumbContext*, uint64_t);
PlumbStatus plumb_context_set_deadline(PlumbContext*, double);
PlumbStatus plumb_context_set_cancel(PlumbContext*, int (*)(void*), void*);
PlumbStatus plumb_context_set_input(PlumbContext*, size_t, const PlumbTensor*);
PlumbStatus plumb_context_bind_input(PlumbContext*, size_t, const PlumbTensor*);
PlumbStatus plumb_context_reserve_input(PlumbContext*, size_t, int32_t, const int64_t*, void**);
PlumbStatus plumb_context_use_default_inputs(PlumbContext*);
PlumbStatus plumb_context_bind_output(PlumbContext*, size_t, void*, size_t);
PlumbStatus plumb_context_output_shape(PlumbContext*, size_t, PlumbTensor*);
PlumbStatus plumb_context_execute(PlumbContext*);
PlumbStatus plumb_context_enqueue(PlumbContext*);
PlumbStatus plumb_context_synchronize(PlumbContext*);
PlumbStatus plumb_context_output(PlumbContext*, size_t, PlumbTensor*);
PlumbStatus plumb_context_fetch_output(PlumbContext*, size_t, void*, size_t);
PlumbStatus plumb_context_copy(PlumbContext*, void*, const void*, size_t, PlumbCopyKind);
PlumbStatus plumb_context_overflow_counts(const PlumbContext*, int64_t*, int64_t*);
PlumbStatus plumb_context_reset_state(PlumbContext*);
PlumbStatus plumb_context_read_state(PlumbContext*, size_t, PlumbTensor*);
PlumbStatus plumb_context_set_state(PlumbContext*, size_t, const PlumbTensor*);
PlumbStatus plumb_context_reorder_state(PlumbContext*, const int64_t*, size_t, int32_t);
PlumbStatus plumb_check(const PlumbEngine*, const PlumbTensor*, size_t, const PlumbOptions*,
                        PlumbReport**);
PlumbVerdict plumb_report_verdict(const PlumbReport*);
double plumb_report_error(const PlumbReport*);
const char* plumb_report_text(const PlumbReport*);
const char* plumb_report_json(const PlumbReport*);
void plumb_report_destroy(PlumbReport*);
PlumbStatus plumb_sampling_check_create(const PlumbEngine*, const PlumbOptions*,
                                        PlumbSamplingCheck**);
PlumbStatus plumb_sampling_check_metrics(const PlumbSamplingCheck*, PlumbSamplingMetrics*);
PlumbStatus plumb_sampling_check_wait(const PlumbSamplingCheck*);
void plumb_sampling_check_destroy(PlumbSamplingCheck*);

int main(void) { return plumb_c_api_version() < 1; }
