package control

func (d *Daemon) startExport() error { return nil }
