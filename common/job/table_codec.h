#pragma once

#include "common/job/table_spec.h"
#include "schema/state.capnp.h"

namespace cistern {

void encode(const TableSpec& spec, wire::Table::Builder out);

/// Does not validate.
TableSpec decode(wire::Table::Reader in);

}  // namespace cistern
