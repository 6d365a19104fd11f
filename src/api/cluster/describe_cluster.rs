//! DescribeCluster (key 60), v0-2. A controller listener describes the controllers (KIP-919), and from
//! v2 a client can ask for fenced brokers too (KIP-1073).

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest, DescribeClusterResponse};

use super::{cluster_operations, controller_id};
use crate::api::Context;
use crate::error::{ApiError, ErrorCode, Outcome};
use crate::security::{Operation, Resource};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(cx: &Context, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let checked = check(cx, request.endpoint_type);
    let response = DescribeClusterResponse::default()
        .with_error_code(checked.error_code())
        .with_error_message(checked.error_message());
    if checked.is_err() {
        return response;
    }
    let (nodes, controller) = match request.endpoint_type {
        CONTROLLERS => controllers(cx),
        _ => brokers(cx, request.include_fenced_brokers),
    };
    response
        .with_endpoint_type(request.endpoint_type)
        .with_cluster_id(cx.image().cluster_id.to_string().into())
        .with_controller_id(controller)
        .with_brokers(nodes)
        .with_cluster_authorized_operations(cluster_operations(
            cx,
            request.include_cluster_authorized_operations,
        ))
}

fn check(cx: &Context, endpoint_type: i8) -> Result<(), ApiError> {
    let on_controller = cx.session.listener.controller;
    if on_controller {
        cx.authorize(Operation::Alter, Resource::Cluster)?;
    }
    let (code, message) = match (endpoint_type, on_controller) {
        (BROKERS, false) | (CONTROLLERS, true) => return Ok(()),
        (BROKERS, true) => {
            (ErrorCode::MismatchedEndpointType, "This is a controller's listener, not a broker's.")
        }
        (CONTROLLERS, false) => {
            (ErrorCode::MismatchedEndpointType, "This is a broker's listener, not a controller's.")
        }
        _ => (
            ErrorCode::UnsupportedEndpointType,
            "The endpoint type is neither 1 (brokers) nor 2 (controllers).",
        ),
    };
    Err(ApiError::new(if cx.version == 0 { ErrorCode::InvalidRequest } else { code }, message))
}

fn brokers(cx: &Context, include_fenced: bool) -> (Vec<DescribeClusterBroker>, BrokerId) {
    let image = cx.image();
    let shown = image.brokers.values().filter(|broker| include_fenced || !broker.fenced);
    let brokers: Vec<_> = shown
        .filter_map(|broker| {
            let (host, port) = cx.endpoint(broker)?;
            let node = DescribeClusterBroker::default()
                .with_broker_id(BrokerId(broker.id))
                .with_host(host);
            Some(
                node.with_port(port)
                    .with_rack(broker.rack.clone().map(Into::into))
                    .with_is_fenced(broker.fenced),
            )
        })
        .collect();
    let live: Vec<_> =
        brokers.iter().filter(|broker| !broker.is_fenced).map(|b| b.broker_id.0).collect();
    (brokers, controller_id(cx, &live))
}

fn controllers(cx: &Context) -> (Vec<DescribeClusterBroker>, BrokerId) {
    let controllers = cx.node.metadata.controllers();
    let leader = cx.node.metadata.quorum_leader().filter(|id| controllers.contains_key(id));
    let nodes = controllers.into_iter().map(|(id, endpoint)| {
        let local = cx.session.local;
        let host = if endpoint.host.is_empty() { local.ip().to_string() } else { endpoint.host };
        let port = if endpoint.port == 0 { local.port() } else { endpoint.port };
        DescribeClusterBroker::default()
            .with_broker_id(BrokerId(id))
            .with_host(host.into())
            .with_port(port.into())
    });
    (nodes.collect(), BrokerId(leader.unwrap_or(-1)))
}
