// Package rdma tests haul's RDMA transports between two guests with Soft-RoCE.
package rdma
