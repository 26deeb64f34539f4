#pragma once

#include <map>
#include <string>

/// Folders of CURVE keys, one to a file; docs/formats.md has its form. A cluster's folder holds server.key, server.pub
/// and a NAME.client for each client that is let in. A client's holds client.key and server.pub. All throw BadInput.
namespace cistern::net {

struct Keys {
  std::string folder;
  std::string server_public;
  std::string own_public;
  std::string own_secret;

  /// Only the server key can listen.
  bool is_server() const { return own_public == server_public; }
};

Keys read_keys(const std::string& folder);

struct ClientList {
  std::map<std::string, std::string> names;   ///< By public key.
  std::map<std::string, std::string> faults;  ///< By path: why that file lets nobody in.
};

/// Never throws.
ClientList read_clients(const std::string& cluster_folder);

/// None of these replaces a key.
void make_cluster_keys(const std::string& folder);
void add_client(const std::string& cluster_folder, const std::string& name, const std::string& client_folder);
void revoke_client(const std::string& cluster_folder, const std::string& name);

}  // namespace cistern::net
