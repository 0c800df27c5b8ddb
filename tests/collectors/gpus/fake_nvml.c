/* A stand-in for libnvidia-ml.so.1, compiled against NVIDIA's own header.
 *
 * It answers from the file $FAKE_NVML, which is replaced by renaming. Its lines are
 *
 *     SUBJECT KEY VALUE...
 *
 * SUBJECT is sys, a GPU's index, or 100 * (GPU + 1) + n for the n-th MIG device of that GPU. The
 * first line that matches wins, and with none the call is NOT_SUPPORTED. A value of !N gives error
 * N, "hang" blocks for as long as that line is there, and "crash" does that. The key * stands for
 * every call. A timestamp of 0 is the present.
 */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <fcntl.h>
#include <nvml.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef struct { int id; char key[32], text[200]; u64 n[5]; } row;

#define SYS -1
#define MOST_ROWS 4096
#define ABSENT NVML_ERROR_NOT_SUPPORTED
#define ID(d) ((int)(intptr_t)(d) - 1)
#define HANDLE(i) ((nvmlDevice_t)(intptr_t)((i) + 1))
#define TRY(x) do { nvmlReturn_t e_ = (x); if (e_) return e_; } while (0)
#define GET(id, key) row r; TRY(get(id, key, 0, &r))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static row rows[MOST_ROWS];
static unsigned row_count, users, events_seen;
static struct stat loaded;
static int device = -1;

/* The scenario */

static int load(void) {
    const char *path = getenv("FAKE_NVML") ?: "";
    char line[320], who[16];
    struct stat now;
    FILE *file;
    if (stat(path, &now)) return 0;
    if (now.st_ino == loaded.st_ino && !memcmp(&now.st_mtim, &loaded.st_mtim, sizeof now.st_mtim))
        return 1;
    if (!(file = fopen(path, "r"))) return 0;
    fstat(fileno(file), &loaded);
    for (row_count = 0; row_count < MOST_ROWS && fgets(line, sizeof line, file);) {
        row *r = memset(rows + row_count, 0, sizeof *r);
        if (sscanf(line, "%15s %31s %199[^\n]", who, r->key, r->text) < 3) continue;
        sscanf(r->text, "%llu %llu %llu %llu %llu", r->n, r->n + 1, r->n + 2, r->n + 3, r->n + 4);
        r->id = strcmp(who, "sys") ? atoi(who) : SYS;
        row_count++;
    }
    fclose(file);
    return 1;
}

static nvmlReturn_t find(int id, const char *key, unsigned nth, row *r) {
    for (;; usleep(10000)) {
        pthread_mutex_lock(&lock);
        nvmlReturn_t rc = load() ? ABSENT : NVML_ERROR_DRIVER_NOT_LOADED;
        for (unsigned i = 0, skip = nth; rc == ABSENT && i < row_count; i++)
            if (rows[i].id == id && !strcmp(rows[i].key, key) && !skip--) *r = rows[i], rc = 0;
        pthread_mutex_unlock(&lock);
        if (rc) return rc;
        if (!strcmp(r->text, "crash")) raise(SIGSEGV);
        if (strcmp(r->text, "hang")) return *r->text == '!' ? atoi(r->text + 1) : 0;
    }
}

static nvmlReturn_t get(int id, const char *key, unsigned nth, row *r) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    nvmlReturn_t all = find(id, "*", 0, r);
    return all != ABSENT ? all : find(id, key, nth, r);
}

static u64 timestamp(u64 given) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return given ?: now.tv_sec * 1000000ULL + now.tv_usec;
}

/* The library. With "sys device PATH", it keeps that file open as the real one does its nodes. */

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    row r;
    TRY(find(SYS, "init", 0, &r));
    if (device < 0 && !find(SYS, "device", 0, &r) && (device = open(r.text, O_RDWR)) < 0)
        return NVML_ERROR_NO_PERMISSION;
    if (device >= 0) flock(device, LOCK_SH); /* by which a test can tell */
    users++;
    return 0;
}

nvmlReturn_t nvmlShutdown(void) {
    if (!users) return NVML_ERROR_UNINITIALIZED;
    if (!--users && device >= 0) close(device), device = -1;
    return 0;
}

const char *nvmlErrorString(nvmlReturn_t e) { return "fake error"; }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *n) { GET(SYS, "count"); *n = r.n[0]; return 0; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *s, unsigned n) {
    GET(SYS, "driver");
    snprintf(s, n, "%s", r.text);
    return 0;
}

/* What a GPU is, and its single figures */

#define TEXT(name, key) nvmlReturn_t name(nvmlDevice_t d, char *s, unsigned n) \
    { GET(ID(d), key); snprintf(s, n, "%s", r.text); return 0; }
#define ONE(name, type, key) nvmlReturn_t name(nvmlDevice_t d, type *v) \
    { GET(ID(d), key); *v = r.n[0]; return 0; }

TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetName, "name")
ONE(nvmlDeviceGetMinorNumber, unsigned, "minor")
ONE(nvmlDeviceGetGpuInstanceId, unsigned, "gi")
ONE(nvmlDeviceGetMaxMigDeviceCount, unsigned, "mig_max")
ONE(nvmlDeviceGetPowerUsage, unsigned, "power")
ONE(nvmlDeviceGetTotalEnergyConsumption, u64, "energy")
ONE(nvmlDeviceGetCurrentClocksEventReasons, u64, "clocks")
ONE(nvmlDeviceGetCurrentClocksThrottleReasons, u64, "throttle")
ONE(nvmlDeviceGetSupportedEventTypes, u64, "events")

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned i, nvmlDevice_t *d) {
    GET(i, "uuid");
    *d = HANDLE(i);
    return 0;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t d, nvmlPciInfo_t *p) {
    GET(ID(d), "pci");
    sscanf(r.text, "%x:%x:%x", &p->domain, &p->bus, &p->device);
    snprintf(p->busId, sizeof p->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(p));
    return 0;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *now, unsigned *next) {
    GET(ID(d), "mig");
    *now = *next = r.n[0];
    return 0;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t d, unsigned i, nvmlDevice_t *m) {
    row r;
    int id = 100 * (ID(d) + 1) + i;
    nvmlReturn_t rc = get(id, "uuid", 0, &r);
    *m = HANDLE(id);
    return rc == ABSENT ? NVML_ERROR_NOT_FOUND : rc;
}

/* "busy GPU TRAFFIC" */
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t d, nvmlUtilization_t *u) {
    GET(ID(d), "busy");
    *u = (nvmlUtilization_t){r.n[0], r.n[1]};
    return 0;
}

/* "memory TOTAL RESERVED USED" */
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t d, nvmlMemory_v2_t *m) {
    if (m->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    GET(ID(d), "memory");
    *m = (nvmlMemory_v2_t){m->version, r.n[0], r.n[1], r.n[0] - r.n[1] - r.n[2], r.n[2]};
    return 0;
}

/* "ecc CORRECTED UNCORRECTED LIFETIME_CORRECTED LIFETIME_UNCORRECTED" */
nvmlReturn_t nvmlDeviceGetTotalEccErrors(
    nvmlDevice_t d, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter, u64 *v) {
    GET(ID(d), "ecc");
    *v = r.n[2 * counter + type];
    return 0;
}

/* "rows CORRECTED UNCORRECTED PENDING FAILED" */
nvmlReturn_t nvmlDeviceGetRemappedRows(
    nvmlDevice_t d, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    GET(ID(d), "rows");
    *corrected = r.n[0], *uncorrected = r.n[1], *pending = r.n[2], *failed = r.n[3];
    return 0;
}

/* "field230 VALUE". Each field has a return code of its own. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int count, nvmlFieldValue_t *values) {
    GET(ID(d), "uuid");
    for (nvmlFieldValue_t *v = values; v < values + count; v++) {
        char key[32];
        snprintf(key, sizeof key, "field%u", v->fieldId);
        v->nvmlReturn = get(ID(d), key, 0, &r);
        v->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        v->value.uiVal = v->nvmlReturn ? 1 : r.n[0]; /* undefined after an error */
    }
    return 0;
}

/* "fabric STATE STATUS", or from an older driver, "old_fabric" */
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t d, nvmlGpuFabricInfoV_t *info) {
    if (info->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    GET(ID(d), "fabric");
    info->state = r.n[0], info->status = r.n[1];
    return 0;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t d, nvmlGpuFabricInfo_t *info) {
    GET(ID(d), "old_fabric");
    info->state = r.n[0], info->status = r.n[1];
    return 0;
}

/* Lists: a line for each entry */

/* "proc PID BYTES", and likewise "graphics" and "mps" */
static nvmlReturn_t processes(nvmlDevice_t d, const char *key, unsigned *n, nvmlProcessInfo_v2_t *out) {
    row r;
    unsigned room = *n;
    nvmlReturn_t rc;
    for (*n = 0; !(rc = get(ID(d), key, *n, &r)); ++*n)
        if (*n < room) out[*n] = (nvmlProcessInfo_v2_t){r.n[0], r.n[1], r.n[2], r.n[3]};
    return rc != ABSENT ? rc : *n > room ? NVML_ERROR_INSUFFICIENT_SIZE : 0;
}

#define LIST(name, key) nvmlReturn_t name(nvmlDevice_t d, unsigned *n, nvmlProcessInfo_v2_t *out) \
    { return processes(d, key, n, out); }

LIST(nvmlDeviceGetComputeRunningProcesses_v2, "proc")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, "graphics")
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, "mps")

/* "proc_busy PID TIMESTAMP PERCENT [1]". With the 1 it is given even if old, as some drivers do. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(
    nvmlDevice_t d, nvmlProcessUtilizationSample_t *out, unsigned *n, u64 since) {
    row r;
    unsigned room = *n, i = 0;
    nvmlReturn_t rc;
    if (!out) return *n = 100, NVML_ERROR_INSUFFICIENT_SIZE;
    for (*n = 0; !(rc = get(ID(d), "proc_busy", i++, &r));)
        if ((timestamp(r.n[1]) > since || r.n[3]) && *n < room)
            out[(*n)++] = (nvmlProcessUtilizationSample_t){r.n[0], timestamp(r.n[1]), r.n[2]};
    return rc != ABSENT ? rc : *n ? 0 : NVML_ERROR_NOT_FOUND;
}

/* "proc_info PID TIMESTAMP PERCENT" */
nvmlReturn_t nvmlDeviceGetProcessesUtilizationInfo(nvmlDevice_t d, nvmlProcessesUtilizationInfo_t *info) {
    if (info->version != nvmlProcessesUtilizationInfo_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    GET(ID(d), "proc_info");
    unsigned *n = &info->processSamplesCount, room = *n, i = 0;
    if (!info->procUtilArray) return *n = 100, NVML_ERROR_INSUFFICIENT_SIZE;
    for (*n = 0; !get(ID(d), "proc_info", i++, &r);)
        if (timestamp(r.n[1]) > info->lastSeenTimeStamp && *n < room)
            info->procUtilArray[(*n)++] = (nvmlProcessUtilizationInfo_v1_t){timestamp(r.n[1]), r.n[0], r.n[2]};
    return *n ? 0 : NVML_ERROR_NOT_FOUND;
}

/* "sample TIMESTAMP PERCENT" */
nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t d, nvmlSamplingType_t kind, u64 since,
                                  nvmlValueType_t *type, unsigned *n, nvmlSample_t *out) {
    row r;
    unsigned room = *n, i = 0;
    nvmlReturn_t rc;
    *type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!out) return *n = 72, 0;
    for (*n = 0; !(rc = get(ID(d), "sample", i++, &r));)
        if (timestamp(r.n[0]) > since && *n < room)
            out[(*n)++] = (nvmlSample_t){timestamp(r.n[0]), {.uiVal = r.n[1]}};
    return rc != ABSENT ? rc : *n ? 0 : NVML_ERROR_NOT_FOUND;
}

/* Events: "sys xid GPU NUMBER [TYPE [INSTANCE]]". One comes only if its type was registered before it. */

static u64 registered[100];

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    row r;
    memset(registered, 0, sizeof registered);
    for (events_seen = 0; !get(SYS, "xid", events_seen, &r);) events_seen++;
    *set = (void *)1;
    return 0;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return 0; }

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t d, u64 types, nvmlEventSet_t set) {
    GET(ID(d), "uuid");
    if (!get(ID(d), "events", 0, &r) && types & ~r.n[0]) return ABSENT;
    registered[ID(d)] |= types;
    return 0;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned ms) {
    row r;
    while (!get(SYS, "xid", events_seen, &r)) {
        events_seen++;
        *event = (nvmlEventData_t){HANDLE(r.n[0]), r.n[2] ?: nvmlEventTypeXidCriticalError, r.n[1], r.n[3] ?: -1, -1};
        if (registered[r.n[0]] & event->eventType) return 0;
    }
    usleep(ms * 1000);
    return NVML_ERROR_TIMEOUT;
}

/* GPM: a sample holds the counters "gpm CYCLES BUSY SM_BUSY", or for GPU instance 5, "gpm5". */

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *s) { *s = calloc(1, sizeof(row)); return 0; }
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t s) { free(s); return 0; }
nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t d, nvmlGpmSample_t s) { return get(ID(d), "gpm", 0, (row *)s); }

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t d, unsigned instance, nvmlGpmSample_t s) {
    char key[32];
    snprintf(key, sizeof key, "gpm%u", instance);
    return get(ID(d), key, 0, (row *)s);
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query) {
    u64 *a = ((row *)query->sample1)->n, *b = ((row *)query->sample2)->n;
    if (query->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_INVALID_ARGUMENT;
    for (nvmlGpmMetric_t *m = query->metrics; m < query->metrics + query->numMetrics; m++) {
        m->nvmlReturn = m->metricId > NVML_GPM_METRIC_SM_UTIL ? ABSENT : 0;
        if (!m->nvmlReturn) m->value = 100.0 * (b[m->metricId] - a[m->metricId]) / (b[0] - a[0]);
    }
    return 0;
}
