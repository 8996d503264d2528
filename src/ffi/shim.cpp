// The libtorch calls that tch does not wrap. They are one unit, since the headers take most of the time to compile.
// They need only device-generic headers, so they build with no CUDA toolkit, and on a libtorch without CUDA.

#include "memory.cpp"
#include "operators.cpp"
#include "settings.cpp"
#include "streams.cpp"
