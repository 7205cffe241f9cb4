// The Python module. Importing it registers the ops.
#include "kernels/common/kernel_log.h"
#include "ops/ops.h"
#include "switch/switch.h"
#include "torch_private/fast_entry.h"
#include "torch_private/node.h"

PYBIND11_MODULE(_C, module) {
  module.def("fast_entry", indexops::fast_entry);
  module.def("set_overrides", indexops::set_overrides);
  module.def("set_resize_keeps_half", [](bool on) { indexops::resize_keeps_half = on; });
  module.def("set_reporting", indexops::set_reporting);
  module.def("report_declined", indexops::report_declined);
  module.def("take_report", [] {
    pybind11::list rows;
    for (const auto& row : indexops::take_report())
      rows.append(pybind11::make_tuple(row.op, row.shape, row.reason, row.calls, row.seconds));
    return rows;
  });
  module.def("has_kernels_for",
             [](const std::string& device) { return indexops::has_kernels_for(at::Device(device)); });
  module.def("supports_compiled_autograd", indexops::autograd::supports_compiled_autograd);
  module.def("resize_modes", [] {  // and whether each takes align_corners
    pybind11::dict modes;
    for (const auto& mode : indexops::kResizeModes)
      modes[std::string(mode.name).c_str()] = indexops::resize::is_curve(mode.filter);
    return modes;
  });
  module.def("start_log", indexops::KernelLog::start);
  module.def("stop_log", [] {
    const indexops::KernelLog::Record record = indexops::KernelLog::stop();
    pybind11::list entries;
    for (const auto& entry : record.entries)
      entries.append(pybind11::make_tuple(entry.kernel, entry.pack_bytes, entry.sum_bytes));
    return pybind11::make_tuple(entries, record.workspace_bytes);
  });
}
