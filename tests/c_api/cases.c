/* The C API as a C99 program uses it: `cases CASE DEVICE`, in a folder with the models that
 * test_c_api.py writes. */

#include <math.h>
#include <plumb/c_api.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == PLUMB_OK)
#define FAILS(call, status, words) EXPECT((call) == (status) && strstr(plumb_last_error(), words))

static void expect(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, text, plumb_last_error());
  exit(1);
}

static const char* device;

/* dense.onnx gives kY for kX. */
static const float kX[] = {1, 2, 3, -4, 5, -6};
static const float kY[] = {0, 23, 41.5F, 0};
static const int64_t kXShape[] = {2, 3};
static const PlumbTensor kXTensor = {kX, PLUMB_FP32, 2, kXShape};

/* `settings` holds names and values by turns, and then NULL. */
static PlumbOptions* options_with(const char* const* settings) {
  PlumbOptions* options;
  OK(plumb_options_create(&options));
  OK(plumb_options_set(options, "device", device));
  for (; *settings; settings += 2) OK(plumb_options_set(options, settings[0], settings[1]));
  return options;
}
#define OPTIONS(...) options_with((const char* const[]){__VA_ARGS__, NULL})

static PlumbEngine* built(const char* path, PlumbOptions* options) {
  PlumbEngine* engine;
  OK(plumb_engine_build(path, options, &engine));
  plumb_options_destroy(options);
  return engine;
}

/* Handles may be destroyed in any order, so the context outlives its engine's. */
static PlumbContext* context_of(PlumbEngine* engine) {
  PlumbContext* context;
  OK(plumb_context_create(engine, &context));
  plumb_engine_destroy(engine);
  return context;
}

static int gives(PlumbContext* context, const float* expected, size_t size) {
  float y[4];
  OK(plumb_context_execute(context));
  OK(plumb_context_fetch_output(context, 0, y, sizeof y));
  return memcmp(y, expected, size) == 0;
}

static void* expect_dense(void* engine) {
  PlumbContext* context;
  OK(plumb_context_create(engine, &context));
  OK(plumb_context_set_input(context, 0, &kXTensor));
  EXPECT(gives(context, kY, sizeof kY));
  plumb_context_destroy(context);
  return NULL;
}

static size_t read_file(const char* path, char* bytes, size_t capacity) {
  FILE* file = fopen(path, "rb");
  EXPECT(file != NULL);
  const size_t size = fread(bytes, 1, capacity, file);
  EXPECT(size < capacity && fclose(file) == 0);
  return size;
}

static void builds_saves_and_loads(void) {
  static char bytes[1 << 22];
  PlumbOptions* options = OPTIONS(NULL);
  PlumbEngine* engines[4];
  OK(plumb_engine_build("dense.onnx", options, &engines[0]));
  OK(plumb_engine_save(engines[0], "dense.plumb"));
  OK(plumb_engine_load("dense.plumb", NULL, &engines[1]));
  size_t size = read_file("dense.onnx", bytes, sizeof bytes);
  OK(plumb_engine_build_from_memory(bytes, size, options, &engines[2]));
  size = read_file("dense.plumb", bytes, sizeof bytes);
  OK(plumb_engine_load_from_memory(bytes, size, options, &engines[3]));
  memset(bytes, 0, size);
  for (int k = 0; k < 4; ++k) {
    EXPECT(plumb_engine_gpu(engines[k]) == (strcmp(device, "cuda") == 0 ? 0 : -1));
    expect_dense(engines[k]);
    plumb_engine_destroy(engines[k]);
  }
  plumb_options_destroy(options);
}

static void describes_a_model(void) {
  PlumbEngine* engine = built("lookup.onnx", OPTIONS("max-shapes", "ids:8,scale:8x2"));
  PlumbTensorInfo info;
  size_t index;
  EXPECT(plumb_engine_input_count(engine) == 2 && plumb_engine_output_count(engine) == 2);
  OK(plumb_engine_input(engine, 0, &info));
  EXPECT(strcmp(info.name, "ids") == 0 && info.dtype == PLUMB_INT64 && info.rank == 1);
  OK(plumb_engine_input(engine, 1, &info));
  EXPECT(info.shape[0] == -1 && info.shape[1] == 2 && info.max_shape[0] == 8 && info.flags == 0);
  EXPECT(strcmp(info.dim_names[0], "N") == 0 && strcmp(info.dim_names[1], "") == 0);
  OK(plumb_engine_find_output(engine, "rows", &index));
  EXPECT(index == 1);
  FAILS(plumb_engine_find_input(engine, "scal", &index), PLUMB_USAGE_ERROR, "scale");
  FAILS(plumb_engine_output(engine, 2, &info), PLUMB_USAGE_ERROR, "the model has 2");
  EXPECT(strcmp(plumb_engine_metadata(engine, "author"), "Zoë") == 0);
  EXPECT(plumb_engine_metadata(engine, "licence") == NULL);
  OK(plumb_engine_test_batching(engine));
  EXPECT(plumb_dtype_size(PLUMB_BF16) == 2 && plumb_dtype_size(999) == 0);
  EXPECT(plumb_c_api_version() >= PLUMB_C_API_VERSION && strchr(plumb_version(), '.'));
  plumb_engine_destroy(engine);
}

/* A second context lends device memory, so that this needs no CUDA of its own. */
static void runs_on_the_callers_memory(void) {
  PlumbContext* owner = context_of(built("lookup.onnx", OPTIONS(NULL)));
  PlumbContext* context = context_of(built("dense.onnx", OPTIONS(NULL)));
  void *x, *y;
  float host[4];
  PlumbTensor output;
  OK(plumb_context_reserve_input(owner, 0, 1, (int64_t[]){3}, &x));
  OK(plumb_context_reserve_input(owner, 1, 2, (int64_t[]){2, 2}, &y));
  OK(plumb_context_copy(context, x, kX, sizeof kX, PLUMB_HOST_TO_DEVICE));
  OK(plumb_context_bind_input(context, 0, &(PlumbTensor){x, PLUMB_FP32, 2, kXShape}));
  OK(plumb_context_output_shape(context, 0, &output));
  EXPECT(output.rank == 2 && output.shape[0] == 2 && output.shape[1] == 2);

  OK(plumb_context_bind_output(context, 0, y, sizeof kY - 1));
  EXPECT(plumb_context_enqueue(context) != PLUMB_OK);
  OK(plumb_context_bind_output(context, 0, y, sizeof kY));
  OK(plumb_context_enqueue(context));
  OK(plumb_context_copy(context, host, y, sizeof host, PLUMB_DEVICE_TO_HOST));
  OK(plumb_context_synchronize(context));
  OK(plumb_context_output(context, 0, &output));
  EXPECT(output.data == y && memcmp(host, kY, sizeof kY) == 0);
  plumb_context_destroy(context);
  plumb_context_destroy(owner);
}

static void threads_share_an_engine(void) {
  PlumbEngine* engine = built("dense.onnx", OPTIONS(NULL));
  pthread_t threads[4];
  for (int k = 0; k < 4; ++k) EXPECT(pthread_create(&threads[k], NULL, expect_dense, engine) == 0);
  for (int k = 0; k < 4; ++k) EXPECT(pthread_join(threads[k], NULL) == 0);
  plumb_engine_destroy(engine);
}

static void refuses_bad_files_and_options(void) {
  PlumbOptions* options = OPTIONS(NULL);
  PlumbEngine* engine = (PlumbEngine*)options;
  FAILS(plumb_engine_build("absent.onnx", options, &engine), PLUMB_FILE_ERROR, "absent.onnx");
  EXPECT(engine == NULL);
  FAILS(plumb_engine_load("dense.onnx", options, &engine), PLUMB_FILE_ERROR, "dense.onnx");
  FAILS(plumb_engine_build("unknown.onnx", options, &engine), PLUMB_UNSUPPORTED_ERROR, "Mystery");
  FAILS(plumb_engine_build(NULL, options, &engine), PLUMB_USAGE_ERROR, "'path' is NULL");
  FAILS(plumb_engine_build("dense.onnx", options, NULL), PLUMB_USAGE_ERROR, "NULL");
  FAILS(plumb_options_set(options, "precison", "fp16"), PLUMB_USAGE_ERROR, "precision");
  FAILS(plumb_options_set(options, "precision", "fp17"), PLUMB_USAGE_ERROR, "fp17");
  FAILS(plumb_options_set(options, "threads", "-2"), PLUMB_USAGE_ERROR, "'-2'");
  OK(plumb_options_set(options, "precision", "int8"));
  FAILS(plumb_engine_build("differences.onnx", options, &engine), PLUMB_USAGE_ERROR, "inputs");
  plumb_options_destroy(options);
  plumb_options_destroy(NULL);
  plumb_engine_destroy(NULL);
  plumb_context_destroy(NULL);
}

static void goes_on_after_bad_calls(void) {
  PlumbContext* context = context_of(built("dense.onnx", OPTIONS(NULL)));
  const PlumbTensor bad[] = {{kX, PLUMB_FP32, 2, (int64_t[]){3, 2}},
                             {kX, PLUMB_FP32, 2, (int64_t[]){-1, 3}},
                             {kX, PLUMB_FP32, 2, (int64_t[]){INT64_MAX, 3}},
                             {kX, PLUMB_FP32, -1, kXShape},
                             {kX, 999, 2, kXShape}};
  float y[4];
  FAILS(plumb_context_execute(context), PLUMB_INPUT_ERROR, "'x'");
  FAILS(plumb_context_fetch_output(context, 0, y, sizeof y), PLUMB_USAGE_ERROR,
        "not been computed");
  for (size_t k = 0; k < sizeof bad / sizeof *bad; ++k)
    EXPECT(plumb_context_set_input(context, 0, &bad[k]) == PLUMB_INPUT_ERROR);
  FAILS(plumb_context_set_input(context, 1, &kXTensor), PLUMB_USAGE_ERROR, "index 1");
  FAILS(plumb_context_set_input(context, 0, NULL), PLUMB_USAGE_ERROR, "NULL");
  FAILS(plumb_context_execute(NULL), PLUMB_USAGE_ERROR, "NULL");
  OK(plumb_context_set_input(context, 0, &kXTensor));
  EXPECT(gives(context, kY, sizeof kY));
  FAILS(plumb_context_fetch_output(context, 0, y, 8), PLUMB_USAGE_ERROR, "16 bytes");
  plumb_context_destroy(context);
}

/* totals.onnx adds x to a running total of each row. */
static void keeps_state(void) {
  PlumbEngine* engine = built("totals.onnx", OPTIONS("state", "after=before"));
  PlumbTensorInfo info;
  OK(plumb_engine_input(engine, 1, &info));
  EXPECT(info.flags == PLUMB_TENSOR_STATE);
  PlumbContext* context = context_of(engine);
  const PlumbTensor x = {(float[]){1, 10}, PLUMB_FP32, 1, (int64_t[]){2}};
  PlumbTensor state;
  OK(plumb_context_set_input(context, 0, &x));
  EXPECT(gives(context, (float[]){-1, -10}, 8) && gives(context, (float[]){-2, -20}, 8));
  OK(plumb_context_reorder_state(context, (int64_t[]){1, 0}, 2, 0));
  EXPECT(gives(context, (float[]){-21, -12}, 8));
  OK(plumb_context_read_state(context, 1, &state));
  EXPECT(state.shape[0] == 2 && memcmp(state.data, (float[]){21, 12}, 8) == 0);
  OK(plumb_context_reset_state(context));
  EXPECT(gives(context, (float[]){-1, -10}, 8));
  OK(plumb_context_set_state(context, 1, &state));
  EXPECT(gives(context, (float[]){-22, -22}, 8));
  FAILS(plumb_context_read_state(context, 0, &state), PLUMB_USAGE_ERROR, "'x'");
  plumb_context_destroy(context);
}

static int on_the_hundredth_poll(void* polls) { return ++*(int*)polls >= 100; }

static void cancels_an_endless_loop(void) {
  PlumbContext* context = context_of(built("loop.onnx", OPTIONS(NULL)));
  PlumbTensor x = {(float[]){INFINITY, 0, 0, 0}, PLUMB_FP32, 1, (int64_t[]){4}};
  int polls = 0;
  OK(plumb_context_set_input(context, 0, &x));
  OK(plumb_context_set_cancel(context, on_the_hundredth_poll, &polls));
  EXPECT(plumb_context_execute(context) == PLUMB_CANCELLED && polls == 100);
  OK(plumb_context_set_cancel(context, NULL, NULL));
  OK(plumb_context_set_deadline(context, 0.05));
  FAILS(plumb_context_execute(context), PLUMB_CANCELLED, "deadline");
  OK(plumb_context_set_deadline(context, 0));
  x.data = (float[]){6, 4, 2, 0};
  OK(plumb_context_set_input(context, 0, &x));
  EXPECT(gives(context, (float[]){0.75F, 0.5F, 0.25F, 0}, 4 * sizeof(float)));
  plumb_context_destroy(context);
}

/* For differences.onnx, whose outputs fp16 gets right only while the offset is small. */
static PlumbTensor readings(float offset) {
  static float values[64];
  static const int64_t kShape[] = {1, 64};
  for (int k = 0; k < 64; ++k) values[k] = offset + sinf((float)k);
  return (PlumbTensor){values, PLUMB_FP32, 2, kShape};
}

static void checks_against_the_reference(void) {
  PlumbEngine* engine = built("differences.onnx", OPTIONS("precision", "fp16"));
  PlumbOptions* options = OPTIONS("tolerance", "0.01");
  const PlumbTensor x = readings(1000);
  PlumbReport* report;
  OK(plumb_check(engine, NULL, 0, options, &report));
  EXPECT(plumb_report_verdict(report) == PLUMB_PASSED);
  EXPECT(plumb_report_error(report) > 0 && plumb_report_error(report) < 0.01);
  plumb_report_destroy(report);
  OK(plumb_check(engine, &x, 1, options, &report));
  EXPECT(plumb_report_verdict(report) == PLUMB_FAILED && plumb_report_error(report) > 0.01);
  EXPECT(strstr(plumb_report_json(report), "\"failed\"") && strstr(plumb_report_text(report), "y"));
  plumb_report_destroy(report);
  plumb_options_destroy(options);
  plumb_engine_destroy(engine);
}

static void count_warnings(void* count, PlumbLogLevel level, const char* message) {
  *(int*)count += level == PLUMB_LOG_WARNING && strstr(message, "did not pass");
}

static void samples_calls(void) {
  PlumbOptions* options =
      OPTIONS("precision", "fp16", "tolerance", "0.01", "check_rate", "1", "check_budget", "1");
  PlumbEngine* engine;
  PlumbSamplingCheck* check;
  PlumbSamplingMetrics metrics;
  int warnings = 0;
  OK(plumb_options_set_log(options, count_warnings, &warnings));
  OK(plumb_engine_build("differences.onnx", options, &engine));
  OK(plumb_sampling_check_create(engine, options, &check));
  PlumbContext* context = context_of(engine);
  for (int call = 0; call < 3; ++call) {
    const PlumbTensor x = readings(1000.0F * (float)call);
    OK(plumb_context_set_input(context, 0, &x));
    OK(plumb_context_execute(context));
    OK(plumb_sampling_check_wait(check));
  }
  OK(plumb_sampling_check_metrics(check, &metrics));
  EXPECT(metrics.calls == 3 && metrics.checked == 3 && metrics.failed == 2 && warnings == 1);
  plumb_sampling_check_destroy(check);
  plumb_context_destroy(context);
  plumb_options_destroy(options);
}

#define CASE(name) {#name, name}
static const struct {
  const char* name;
  void (*run)(void);
} kCases[] = {CASE(builds_saves_and_loads),
              CASE(describes_a_model),
              CASE(runs_on_the_callers_memory),
              CASE(threads_share_an_engine),
              CASE(refuses_bad_files_and_options),
              CASE(goes_on_after_bad_calls),
              CASE(keeps_state),
              CASE(cancels_an_endless_loop),
              CASE(checks_against_the_reference),
              CASE(samples_calls)};

int main(int argc, char** argv) {
  EXPECT(argc == 3);
  device = argv[2];
  for (size_t k = 0; k < sizeof kCases / sizeof *kCases; ++k) {
    if (strcmp(kCases[k].name, argv[1]) != 0) continue;
    kCases[k].run();
    return 0;
  }
  return 2;
}
