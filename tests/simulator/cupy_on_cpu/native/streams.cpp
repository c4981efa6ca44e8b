// Streams, events and graphs. Work runs at once and in order, unless its stream is capturing.
#include "device.h"

typedef std::vector<Work> Graph;

struct Capture {
  Stream* origin;
  Graph graph;
  bool invalidated = false;
};

// A moment in a capture. `after` holds how much of each stream's work comes before it.
struct Moment {
  std::shared_ptr<Capture> capture;
  std::map<Stream*, int> after;
};

struct Stream {
  bool non_blocking;
  Moment now;
};

struct Event {
  double milliseconds = 0;  // 0 until it is recorded
  Moment moment;
};

static std::recursive_mutex stream_lock;
static std::set<Stream*> capturing;

static bool is_capturing(Stream* stream) { return capturing.count(stream); }

// The default stream is 0 or 1, and 2 is each thread's own default. None points to a Stream.
static bool is_default(Stream* stream) { return u64(stream) <= 2; }

// The default stream waits for every blocking stream, which one that is capturing cannot allow.
static Stream* capture_blocking(Stream* stream) {
  for (Stream* other : capturing)
    if (is_default(stream) && !other->non_blocking) return other;
  return nullptr;
}

static int invalidate(const Moment& moment, Status why) {
  moment.capture->invalidated = true;
  return why;
}

// For what a graph cannot hold: waits, uploads and downloads.
static int forbid_capture(Stream* stream) {
  std::lock_guard hold(stream_lock);
  if (is_capturing(stream)) return invalidate(stream->now, STREAM_CAPTURE_UNSUPPORTED);
  if (Stream* other = capture_blocking(stream))
    return invalidate(other->now, STREAM_CAPTURE_IMPLICIT);
  return SUCCESS;
}

static int submit(Stream* stream, long& count, const Work& work) {
  {
    std::lock_guard hold(stream_lock);
    if (is_capturing(stream)) {
      if (stream->now.capture->invalidated) return STREAM_CAPTURE_INVALIDATED;
      stream->now.capture->graph.push_back(work);
      stream->now.after[stream]++;
      counts.recorded++;
      return SUCCESS;
    }
    if (int status = forbid_capture(stream)) return status;
    count++;
  }
  return work();
}

// For the libraries that are written in Python.
API int submit_call(Stream* stream, long* count, int (*call)(long), long ticket) {
  return submit(stream, *count, [=] { return call(ticket); });
}

// Streams

enum { NON_BLOCKING = 1 };

API int cudaStreamCreateWithFlags(Stream** stream, u32 flags) {
  *stream = new Stream{bool(flags & NON_BLOCKING)};
  return SUCCESS;
}
SAME(cudaStreamCreateWithPriority, cudaStreamCreateWithFlags)

API int cudaStreamCreate(Stream** stream) { return cudaStreamCreateWithFlags(stream, 0); }

API int cudaStreamGetFlags(Stream* stream, u32* flags) {
  *flags = !is_default(stream) && stream->non_blocking;
  return SUCCESS;
}

API int cudaStreamDestroy(Stream* stream) {
  std::lock_guard hold(stream_lock);
  if (!is_capturing(stream)) delete stream;  // else its capture still needs it
  return SUCCESS;
}

API int cudaStreamQuery(Stream* stream) { return forbid_capture(stream); }

API int cudaStreamSynchronize(Stream* stream) {
  counts.waits++;
  return forbid_capture(stream);
}

API int cudaDeviceSynchronize() {
  std::lock_guard hold(stream_lock);
  counts.waits++;
  for (Stream* stream : capturing) forbid_capture(stream);
  return capturing.empty() ? SUCCESS : STREAM_CAPTURE_UNSUPPORTED;
}

// Events

API int cudaEventCreate(Event** event) {
  *event = new Event;
  return SUCCESS;
}
SAME(cudaEventCreateWithFlags, cudaEventCreate)

API int cudaEventDestroy(Event* event) {
  delete event;
  return SUCCESS;
}

API int cudaEventRecord(Event* event, Stream* stream) {
  std::lock_guard hold(stream_lock);
  event->milliseconds = std::chrono::steady_clock::now().time_since_epoch().count() / 1e6;
  event->moment = is_capturing(stream) ? stream->now : Moment();
  return is_capturing(stream) ? SUCCESS : forbid_capture(stream);
}

API int cudaEventQuery(Event* event) {
  return event->moment.capture ? invalidate(event->moment, CAPTURED_EVENT) : SUCCESS;
}

API int cudaEventSynchronize(Event* event) {
  counts.waits++;
  return cudaEventQuery(event);
}

API int cudaEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  if (start->moment.capture || end->moment.capture) return CAPTURED_EVENT;
  *milliseconds = end->milliseconds - start->milliseconds;
  return SUCCESS;
}

// Waiting for a captured event is how a second stream joins a capture, and how it is joined back.
API int cudaStreamWaitEvent(Stream* stream, Event* event) {
  std::lock_guard hold(stream_lock);
  const Moment& moment = event->moment;
  if (!moment.capture) {
    bool crosses = is_capturing(stream) && event->milliseconds;
    return crosses ? invalidate(stream->now, STREAM_CAPTURE_ISOLATION) : SUCCESS;
  }
  if (!moment.capture->origin) return INVALID_VALUE;  // that capture has ended
  if (is_default(stream)) return invalidate(moment, STREAM_CAPTURE_IMPLICIT);
  if (is_capturing(stream) && stream->now.capture != moment.capture)
    return invalidate(stream->now, STREAM_CAPTURE_MERGE);
  capturing.insert(stream);
  stream->now.capture = moment.capture;
  for (auto [other, done] : moment.after)
    stream->now.after[other] = std::max(stream->now.after[other], done);
  return SUCCESS;
}

// Graphs

API int cudaStreamBeginCapture(Stream* stream, int mode) {
  enum { RELAXED = 2 };  // CuPy's default. The other modes forbid more calls, such as cudaMalloc.
  std::lock_guard hold(stream_lock);
  if (mode != RELAXED || is_default(stream)) return NOT_SUPPORTED;
  if (is_capturing(stream)) return ILLEGAL_STATE;
  capturing.insert(stream);
  stream->now.capture = std::make_shared<Capture>(Capture{stream});
  return SUCCESS;
}

API int cudaStreamIsCapturing(Stream* stream, int* state) {
  enum { NONE, ACTIVE, INVALIDATED };
  std::lock_guard hold(stream_lock);
  *state = !is_capturing(stream) ? NONE : stream->now.capture->invalidated ? INVALIDATED : ACTIVE;
  return capture_blocking(stream) ? STREAM_CAPTURE_IMPLICIT : SUCCESS;
}

API int cudaStreamEndCapture(Stream* stream, Graph** graph) {
  std::lock_guard hold(stream_lock);
  if (!is_capturing(stream)) return ILLEGAL_STATE;
  Moment end = stream->now;
  if (end.capture->origin != stream) return invalidate(end, STREAM_CAPTURE_UNMATCHED);

  bool joined = true;
  for (Stream* other : std::set(capturing)) {
    if (other->now.capture != end.capture) continue;
    joined &= end.after[other] == other->now.after[other];
    other->now = Moment();
    capturing.erase(other);
  }
  end.capture->origin = nullptr;
  if (end.capture->invalidated) return STREAM_CAPTURE_INVALIDATED;
  if (!joined) return STREAM_CAPTURE_UNJOINED;
  *graph = new Graph(std::move(end.capture->graph));
  return SUCCESS;
}

API int cudaGraphInstantiate(Graph** executable, Graph* graph) {
  *executable = new Graph(*graph);
  return SUCCESS;
}

API int cudaGraphLaunch(Graph* graph, Stream* stream) {
  if (int status = forbid_capture(stream)) return status;
  counts.graphs++;
  for (const Work& work : *graph)
    if (int status = work()) return status;
  return SUCCESS;
}

API int cudaGraphDestroy(Graph* graph) {
  delete graph;
  return SUCCESS;
}
SAME(cudaGraphExecDestroy, cudaGraphDestroy)
SAME(cudaGraphUpload, succeed)
