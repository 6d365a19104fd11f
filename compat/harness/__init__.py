"""What the checks share: installed peers, processes, clusters, tools and a wire client."""
