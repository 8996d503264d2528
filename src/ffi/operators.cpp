// Any ATen operator by name, through the dispatcher, so autograd and autocast see it as they do from Python.

#include <ATen/core/dispatch/Dispatcher.h>

#include "shim.h"

// As `RawArgument` in operators.rs.
struct Argument {
  enum : int64_t { None, Bool, Int, Float, Floats, Tensor, Tensors } tag;
  // A value, or the length of `list`.
  int64_t integer;
  double real;
  const void* list;

  c10::IValue value() const {
    const auto* const tensors = static_cast<const at::Tensor* const*>(list);
    switch (tag) {
      case Bool: return integer != 0;
      case Int: return integer;
      case Float: return real;
      case Tensor: return *tensors[0];
      case Tensors: {
        c10::List<at::Tensor> all;
        for (int64_t index = 0; index < integer; index++) all.push_back(*tensors[index]);
        return all;
      }
      case Floats: {
        c10::List<at::Scalar> all;
        for (int64_t index = 0; index < integer; index++) all.push_back(static_cast<const double*>(list)[index]);
        return all;
      }
      default: return {};
    }
  }
};

// The arguments are checked against the schema, which also fills in those left out at the end. `receive` gets
// each tensor that is returned.
extern "C" void tokenloom_call_operator(
    void* failure, const char* name, const char* overload, const Argument* arguments, size_t count, void* results,
    void (*receive)(void*, at::Tensor*)) {
  guarded(failure, [&] {
    const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
    std::vector<c10::IValue> stack;
    for (size_t index = 0; index < count; index++) stack.push_back(arguments[index].value());
    op.schema().checkAndNormalizeInputs(stack);
    op.callBoxed(stack);
    for (const c10::IValue& result : stack) {
      if (result.isTensor()) receive(results, new at::Tensor(result.toTensor()));
      if (!result.isTensorList()) continue;
      for (const at::Tensor& tensor : result.toTensorVector()) receive(results, new at::Tensor(tensor));
    }
  });
}
