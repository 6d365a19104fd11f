//! Brings each metadata image into effect on this node, before any request can see it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::api::Node;
use crate::config::LiveConfig;
use crate::metadata::{ConfigResource, Image};
use crate::security::Security;

pub struct Publisher {
    config: LiveConfig,
    security: Arc<Security>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    image: Arc<Image>,
    /// Unset until the node has registered and caught up. Earlier images describe a former
    /// process, and acting on them could lead in an old epoch or delete a log that is still ours.
    node: Weak<Node>,
}

type Listener = Box<dyn Fn(&Arc<Image>) + Send + Sync>;

impl Publisher {
    pub fn new(config: LiveConfig, security: Arc<Security>) -> Arc<Self> {
        Arc::new(Self { config, security, state: Mutex::default() })
    }

    pub fn listener(self: &Arc<Self>) -> Listener {
        let this = self.clone();
        Box::new(move |image| this.publish(image))
    }

    /// From now on the node hosts what the images assign to it. Calling it again makes the
    /// coordinators look again at what this node leads.
    pub fn attach(&self, node: &Arc<Node>) {
        let mut state = self.state.lock();
        state.node = Arc::downgrade(node);
        take_roles(node, &state.image);
    }

    fn publish(&self, image: &Arc<Image>) {
        let mut state = self.state.lock();
        let previous = std::mem::replace(&mut state.image, image.clone());
        let config = self.config.get();
        let (cluster, own) = (ConfigResource::Cluster, ConfigResource::Broker(config.node_id));
        if [&cluster, &own]
            .iter()
            .any(|resource| image.configs(resource) != previous.configs(resource))
        {
            self.config.set(config.with_overrides(image.configs(&cluster), image.configs(&own)));
        }
        self.security.apply(&image.security);
        if let Some(node) = state.node.upgrade() {
            take_roles(&node, image);
        }
    }
}

fn take_roles(node: &Node, image: &Arc<Image>) {
    node.replicas.apply_image(image);
    node.groups.apply_image(image);
    node.transactions.apply_image(image);
}
