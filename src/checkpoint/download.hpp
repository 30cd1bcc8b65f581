#pragma once

#include <string>
#include <vector>

#include "checkpoint/hub_cache.hpp"
#include "checkpoint/hub_client.hpp"
#include "checkpoint/locate.hpp"

namespace impasto {

/// Brings files into a commit's snapshot, in order, and reports that as one task. A file appears only when it is whole
/// and verified; other processes may be fetching the same ones.
void download_files(HubClient& hub, const HubCache& cache, const std::string& commit,
                    const std::vector<RemoteFile>& files, const CheckpointRequest& request);

}  // namespace impasto
