// A short way from Python into the dispatcher, because torch.ops spends longer on parsing arguments than a small kernel
// takes.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

namespace indexops {

inline std::optional<int64_t> plain_int(PyObject* object) {
  if (!PyLong_CheckExact(object)) return std::nullopt;
  int overflow;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow ? std::nullopt : std::make_optional(value);
}

inline std::optional<double> plain_float(PyObject* object) {
  if (PyFloat_CheckExact(object)) return PyFloat_AS_DOUBLE(object);
  return plain_int(object);
}

inline std::optional<at::Tensor> plain_tensor(PyObject* object) {
  return THPVariable_CheckExact(object) ? std::make_optional(THPVariable_Unpack(object)) : std::nullopt;
}

// An implicit conversion would turn an empty optional into None.
template <class T>
std::optional<c10::IValue> boxed(std::optional<T> value) {
  return value ? std::make_optional(c10::IValue(*value)) : std::nullopt;
}

template <class T>
std::optional<c10::IValue> plain_list(PyObject* object, std::optional<T> (*convert)(PyObject*)) {
  if (!PyList_Check(object) && !PyTuple_Check(object)) return std::nullopt;
  c10::List<T> list;
  list.reserve(PySequence_Fast_GET_SIZE(object));
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    const std::optional<T> item = convert(PySequence_Fast_GET_ITEM(object, i));
    if (!item) return std::nullopt;
    list.push_back(*item);
  }
  return list;
}

// Empty for anything but an exact built-in value or a plain tensor.
inline std::optional<c10::IValue> plain_value(PyObject* object, const c10::Type& type) {
  switch (type.kind()) {
    case c10::TypeKind::TensorType:
      if (THPVariable_CheckExact(object)) return THPVariable_Unpack(object);
      break;
    case c10::TypeKind::OptionalType:
      if (object == Py_None) return c10::IValue();
      return plain_value(object, *type.containedType(0));
    case c10::TypeKind::IntType:
    case c10::TypeKind::SymIntType:
      return boxed(plain_int(object));
    case c10::TypeKind::FloatType:
      return boxed(plain_float(object));
    case c10::TypeKind::NumberType:
      if (PyFloat_CheckExact(object)) return PyFloat_AS_DOUBLE(object);
      if (PyLong_CheckExact(object)) return boxed(plain_int(object));
      [[fallthrough]];
    case c10::TypeKind::BoolType:
      if (PyBool_Check(object)) return object == Py_True;
      break;
    case c10::TypeKind::StringType:
      if (PyUnicode_CheckExact(object) && PyUnicode_IS_ASCII(object))
        return std::string(PyUnicode_AsUTF8(object), PyUnicode_GET_LENGTH(object));
      break;
    case c10::TypeKind::ScalarTypeType:
      if (THPDtype_Check(object)) return reinterpret_cast<THPDtype*>(object)->scalar_type;
      break;
    case c10::TypeKind::ListType:
      if (type.containedType(0)->kind() == c10::TypeKind::FloatType) return plain_list(object, plain_float);
      if (type.containedType(0)->kind() == c10::TypeKind::TensorType) return plain_list(object, plain_tensor);
      return plain_list(object, plain_int);
    default:
      break;
  }
  return std::nullopt;
}

// Takes every argument of the schema by position. Returns NotImplemented where torch.ops has to decide.
inline PyObject* call_op(PyObject* capsule, PyObject* const* objects, Py_ssize_t count) {
  HANDLE_TH_ERRORS
  const auto& op = *static_cast<const c10::OperatorHandle*>(PyCapsule_GetPointer(capsule, nullptr));
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  if (static_cast<size_t>(count) != arguments.size() || at::impl::torch_function_mode_enabled() ||
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer))
    Py_RETURN_NOTIMPLEMENTED;
  torch::jit::Stack stack;
  stack.reserve(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    std::optional<c10::IValue> value = plain_value(objects[i], *arguments[i].real_type());
    if (!value) Py_RETURN_NOTIMPLEMENTED;
    stack.push_back(std::move(*value));
  }
  {
    const pybind11::gil_scoped_release unlocked;
    op.callBoxed(stack);
  }
  if (stack[0].isTensorList()) return pybind11::cast(stack[0].toTensorVector()).release().ptr();
  if (stack.size() == 1) return THPVariable_Wrap(std::move(stack[0]).toTensor());
  pybind11::tuple results(stack.size());
  for (size_t i = 0; i < stack.size(); ++i) results[i] = std::move(stack[i]).toTensor();
  return results.release().ptr();
  END_HANDLE_TH_ERRORS
}

inline pybind11::object fast_entry(const std::string& name, const std::string& overload) {
  static PyMethodDef method{"call_op", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_op)),
                            METH_FASTCALL};
  const pybind11::capsule op(
      new c10::OperatorHandle(c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str())),
      [](void* pointer) { delete static_cast<c10::OperatorHandle*>(pointer); });
  return pybind11::reinterpret_steal<pybind11::object>(PyCFunction_New(&method, op.ptr()));
}

}  // namespace indexops
