// Takes one safeguard out of a real program, so that a test can show that it fails without it.
// It is built once for each, and preloaded before the stand-in.

#if defined(WITHOUT_event)
// No stream waits for an event.
extern "C" int cudaStreamWaitEvent() { return 0; }

#elif defined(WITHOUT_record_stream)
// `at::_ops::record_stream::call(at::Tensor&, c10::Stream)`, which C++ and Python both reach.
extern "C" void _ZN2at4_ops13record_stream4callERNS_6TensorEN3c106StreamE() {}

#elif defined(WITHOUT_event_query)
// Every event seems reached, so pinned memory is used again before its copy has run.
extern "C" int cudaEventQuery() { return 0; }
#endif
